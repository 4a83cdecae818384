#include <stepgrad/autograd/quantize.hpp>

#include "autograd/coded.hpp"
#include "autograd/fusion.hpp"
#include "autograd/op_table.hpp"
#include "autograd/watched_quantize.hpp"
#include "core/kernels/layout.hpp"

namespace stepgrad {

using namespace detail;

namespace {

// Inputs: the values or codes, then the grid's scales, zero points and offsets.
struct GridOp : Op {
  GridOp(std::string_view name, const Grid& grid)
      : Op(name), format(grid.format), granularity(grid.granularity) {}
  void fields(Fields& field) override { field(format, granularity); }

  // The floats that the grid gives an input of this shape.
  ValueType on_grid(const Types& in) const {
    if (!in[0].defined()) refuse("the input is undefined");
    kernels::check_format(name(), format);
    if (!in[1].defined()) refuse("the grid has no scales");
    for (size_t part = 0; part < kernels::kGridParts.size(); ++part) {
      if (in[1 + part].defined())
        kernels::check_steps(name(), kernels::kGridParts.at(part), in[1 + part].shape(),
                             granularity, in[0].shape());
    }
    const GridKind kind{format, kernels::settle(granularity, in[0].shape()), in[2].defined(),
                        in[3].defined()};
    return {DType::Float32, in[0].shape(), kind};
  }
  Grid settled(const Tensors& in) const {
    return kernels::settle(name(), {format, granularity, in[1], in[2], in[3]}, in[0].shape());
  }
  Traits traits(const Types& /*in*/) const override {
    return {.mixes_samples = false, .has_grid = true};
  }

  // With one integer step, quantizing is the last stage of the input's chain.
  bool chains() const { return GridKind{format, granularity}.has_one_integer_step(); }
  static Fused chained(Context& context, const Tensors& in, const Grid& grid) {
    Fused fused = Fused::extend(context, in, 0, Stage::Quantize);
    fused.epilogue.lattice = kernels::Lattices(grid)[0];
    return fused;
  }
  Tensor codes(const Tensors& in, const Grid& grid) const {
    Context unrecorded;
    return chains() ? chained(unrecorded, in, grid).compute() : kernels::quantize(in[0], grid);
  }

  Format format;
  Granularity granularity;
};

struct Quantize final : GridOp {
  explicit Quantize(const Grid& grid = {}) : GridOp("quantize", grid) {}

  ValueType infer(const Types& in) const override {
    const ValueType values = on_grid(in);
    expect_float(name(), in[0]);
    return {format.dtype(), values.shape()};
  }
  Tensor forward(Context& /*context*/, const Tensors& in) const override {
    return codes(in, settled(in));
  }
};

struct Dequantize final : GridOp {
  explicit Dequantize(const Grid& grid = {}) : GridOp("dequantize", grid) {}

  ValueType infer(const Types& in) const override {
    ValueType values = on_grid(in);
    if (in[0].dtype() != format.dtype()) {
      refuse("codes of {} are {}, not {}", to_string(format), to_string(format.dtype()),
             to_string(in[0].dtype()));
    }
    return values;
  }
  Tensor forward(Context& /*context*/, const Tensors& in) const override {
    const Grid grid = settled(in);
    kernels::check_codes(name(), in[0], format);
    return Coded::tensor(in[0], grid);
  }
};

struct FakeQuantize final : GridOp {
  explicit FakeQuantize(const Grid& grid = {}, FakeQuantizeOptions chosen = {},
                        CoverageWatcher watching = {})
      : GridOp("fake_quantize", grid), options(std::move(chosen)), watcher(std::move(watching)) {}

  struct Kept {
    Grid grid;
    std::optional<Fused> fused;
  };

  ValueType infer(const Types& in) const override {
    ValueType values = on_grid(in);
    expect_float(name(), in[0]);
    return values;
  }
  Traits traits(const Types& in) const override {
    Traits all = GridOp::traits(in);
    if (chains()) all.stage = Stage::Quantize;
    return all;
  }

  Tensor forward(Context& context, const Tensors& in) const override {
    const auto kept = std::make_shared<Kept>(Kept{settled(in), {}});
    context.state = kept;
    if (const Tensor& g = options.gradient_scale.tensor; g.numel() != 1) {
      expect_optional(name(), "gradient_scale", g, kept->grid.scales.shape());
    }
    if (options.pass_through || !chains()) {
      if (!options.pass_through) context.save({in[0]});
      return Coded::tensor(codes(in, kept->grid), kept->grid);
    }
    kept->fused = chained(context, in, kept->grid);
    return Coded::tensor(kept->fused->compute(), kept->grid);
  }

  Tensors backward(const Context& context, const Tensor& grad) const override {
    if (options.pass_through) return {grad};
    const auto& [grid, fused] = *static_cast<const Kept*>(context.state.get());
    Tensors grads;
    kernels::QuantizeGradients sums;
    if (fused) {
      kernels::ChainSums totals;
      grads = fused->backward(context, grad, totals);
      sums = {{}, full({}, totals.step), full({}, totals.outside), {totals.coverage}};
    } else {
      sums = kernels::quantize_gradients(context.saved(0), grid, grad);
      grads = {sums.input};
    }
    if (watcher) watcher(sums.coverage);
    const bool for_zero_points = context.needs(grads.size() + 1);
    const Tensor zero_points_sum = for_zero_points ? -grid.scales * sums.outside : Tensor();
    for (const Tensor& sum : {sums.step, zero_points_sum, sums.outside}) {
      const size_t edge = grads.size();
      grads.push_back(context.needs(edge)
                          ? kernels::reshape(sum * options.gradient_scale, context.shape(edge))
                          : Tensor());
    }
    return grads;
  }

  FakeQuantizeOptions options;
  CoverageWatcher watcher;
};

Tensors operands(const Tensor& x, const Grid& grid) {
  return {x, grid.scales, grid.zero_points, grid.offsets};
}

}  // namespace

Tensor quantize(const Tensor& x, const Grid& grid) {
  return call<Quantize>(operands(x, grid), grid);
}

Tensor dequantize(const Tensor& codes, const Grid& grid) {
  return call<Dequantize>(operands(codes, grid), grid);
}

Tensor fake_quantize(const Tensor& x, const Grid& grid, FakeQuantizeOptions options) {
  return call<FakeQuantize>(operands(x, grid), grid, std::move(options));
}

Tensor detail::watched_fake_quantize(const Tensor& x, const Grid& grid, FakeQuantizeOptions options,
                                     CoverageWatcher watcher) {
  return call<FakeQuantize>(operands(x, grid), grid, std::move(options), std::move(watcher));
}

void detail::list_quantize_ops(OpTable& table) {
  table.add<Quantize>(4);
  table.add<Dequantize>(4);
  table.add<FakeQuantize>(4);
}

}  // namespace stepgrad
