#include <stepgrad/autograd/pooling.hpp>

#include <stepgrad/autograd/shape.hpp>

#include "autograd/coded.hpp"
#include "autograd/fusion.hpp"
#include "autograd/op_table.hpp"
#include "core/kernels/pooling.hpp"
#include "core/parallel.hpp"
#include "ops/on_totals.hpp"

namespace stepgrad {

using namespace detail;
using kernels::Pooling;
using kernels::Window;

namespace {

Order channels_last() { return innermost(1, 4); }

// Every pooling is its windows along each axis.
struct Pool : Op {
  Pool(std::string_view name, Pooling which) : Op(name), pooling(which) {}
  // Checks the attributes against the input's size.
  virtual int64_t count_along(int64_t Pair::*axis, const Shape& shape) const = 0;
  virtual Window window(int64_t Pair::*axis, int64_t size, int64_t index) const = 0;
  virtual Pair steps() const { return 1; }
  // Whether this is the pooling of an epilogue.
  virtual bool halves(const Shape& /*shape*/) const { return false; }

  // Steps are positive, so the greatest code stands for the greatest value.
  bool picks_codes(const ValueType& x) const {
    return pooling == Pooling::Max && x.has_plain_codes();
  }

  static int64_t size_along(int64_t Pair::*axis, const Shape& shape) {
    return Pair(shape[2], shape[3]).*axis;
  }
  std::optional<kernels::Windows> windows(const Shape& shape) const override {
    const auto along = [&](int64_t Pair::*axis) {
      std::vector<Window> list(count_along(axis, shape));
      for (int64_t i = 0; i < std::ssize(list); ++i)
        list[i] = window(axis, size_along(axis, shape), i);
      return list;
    };
    return kernels::Windows{along(&Pair::h), along(&Pair::w), steps().h, steps().w};
  }
  // About the elements that all windows along an axis read; the middle one is the least cut off.
  int64_t taps(int64_t Pair::*axis, const Shape& shape) const {
    const int64_t count = count_along(axis, shape);
    const Window middle = window(axis, size_along(axis, shape), count / 2);
    return count * ceil_div(middle.end - middle.begin, steps().*axis);
  }

  ValueType infer(const Types& in) const override {
    expect_rank(name(), "input", in[0], 4, "[N, C, H, W]");
    const Shape& shape = in[0].shape();
    if (extent(shape, 1, 4) == 0) refuse("input {} has no pixels", to_string(shape));
    return moved(in,
                 {shape[0], shape[1], count_along(&Pair::h, shape), count_along(&Pair::w, shape)});
  }
  Traits traits(const Types& in) const override {
    const Shape& shape = in[0].shape();
    if (halves(shape) && !picks_codes(in[0]))
      return {.mixes_samples = false, .selects = true, .pools = true, .stage = Stage::Pool};
    return {.mixes_samples = false,
            .moves_codes = picks_codes(in[0]),
            .selects = pooling == Pooling::Max,
            .pools = true,
            .averages = pooling == Pooling::Average,
            .operations = Traits::kPerElement *
                          Traits::count({shape[0], Traits::lanes(shape[1]), taps(&Pair::h, shape),
                                         taps(&Pair::w, shape)})};
  }
  void join(Epilogue& epilogue, const Tensors& /*in*/) const override { epilogue.pool = true; }

  Tensor forward(Context& context, const Tensors& in) const override {
    const Tensor& x = in[0];
    if (halves(x.shape()) && !picks_codes(x))
      return Fused::forward(*this, context, in, Stage::Pool);
    if (pooling == Pooling::Max) context.save({x});
    context.reads_rounded = context.needs(0) && context.edges[0].reads_rounded();
    const Held images = Held::of(x, channels_last());
    const Shape& shape = context.result.shape();
    if (picks_codes(x)) {
      const Tensor codes = empty(shape, images.numbers.dtype(), channels_last());
      kernels::max_pool_codes(x.shape(), images.elements(), *windows(x.shape()),
                              mutable_bytes(codes));
      return Coded::tensor(codes, Coded::of(x)->grid);
    }
    Tensor pooled = empty(shape, DType::Float32, channels_last());
    kernels::pool(pooling, x.shape(), images.elements(), *windows(x.shape()), mutable_data(pooled));
    return pooled;
  }
  // For OnTotals.
  Tensor average_codes(Context& /*context*/, const kernels::Lattice& lattice,
                       const Tensor& codes) const {
    return kernels::average_codes(lattice, codes, *windows(codes.shape()));
  }
  Tensors backward(const Context& context, const Tensor& grad) const override {
    if (context.state) return Fused::backward(context, grad);
    const Shape& shape = context.shape(0);
    const Held x = pooling == Pooling::Max ? Held::of(context.saved(0), channels_last()) : Held();
    const Tensor dx = empty(shape, context.edges[0].gradient_dtype(), channels_last());
    kernels::pool_gradient(pooling, shape, x.elements(), *windows(shape),
                           Held::of(grad, channels_last()).elements(), kernels::Results::in(dx));
    return {as_gradient(dx)};
  }

  Pooling pooling;
};

struct SlidingPool final : Pool {
  explicit SlidingPool(Pooling which, Pair size = 1, const MaxPool2dOptions& chosen = {},
                       bool with_padding = true)
      : Pool(which == Pooling::Max ? "max_pool2d" : "avg_pool2d", which),
        kernel(size),
        options(chosen),
        count_include_pad(with_padding) {
    if (options.stride == Pair(0)) options.stride = kernel;
  }
  void fields(Fields& field) override {
    field("kernel", kernel);
    field("stride", options.stride);
    field("padding", options.padding);
    field("ceil_mode", options.ceil_mode);
    if (pooling == Pooling::Max) field("dilation", options.dilation);
    if (pooling == Pooling::Average) field("count_include_pad", count_include_pad);
  }

  Pair steps() const override { return options.dilation; }
  bool halves(const Shape& shape) const override {
    return pooling == Pooling::Max && kernel == Pair(2) && options.stride == Pair(2) &&
           options.padding == Pair(0) && options.dilation == Pair(1) && shape[2] % 2 == 0 &&
           shape[3] % 2 == 0;
  }

  bool averages_images(const Types& in) const {
    return options.padding == Pair(0) && kernel == Pair(in[0].size(2), in[0].size(3));
  }

  int64_t reach(int64_t Pair::*axis) const {
    return (kernel.*axis - 1) * options.dilation.*axis + 1;
  }

  int64_t count_along(int64_t Pair::*axis, const Shape& shape) const override {
    expect_pair(name(), "kernel size", kernel, 1);
    expect_pair(name(), "stride", options.stride, 1);
    expect_pair(name(), "dilation", options.dilation, 1);
    expect_pair(name(), "padding", options.padding, 0);
    const int64_t size = size_along(axis, shape);
    const int64_t stride = options.stride.*axis;
    const int64_t padding = options.padding.*axis;
    if (2 * padding > kernel.*axis)
      refuse("the padding {} exceeds half of the kernel {}", padding, kernel.*axis);
    // With ceil_mode a last window may hang over the end, if it starts inside the input.
    const int64_t last_start =
        std::min(size + padding - reach(axis) + (options.ceil_mode ? stride - 1 : 0), size - 1);
    if (last_start < -padding)
      refuse("input {} is smaller than the kernel [{}, {}]", to_string(shape), kernel.h, kernel.w);
    // To miss the input, the dilation must exceed it, and then there is only one window.
    if (const Window first = window(axis, size, 0); first.begin >= first.end)
      refuse("a dilated window misses all of input {}", to_string(shape));
    return (last_start + padding) / stride + 1;
  }

  Window window(int64_t Pair::*axis, int64_t size, int64_t index) const override {
    const int64_t padding = options.padding.*axis;
    const int64_t dilation = options.dilation.*axis;
    const int64_t start = index * options.stride.*axis - padding;
    const int64_t begin = start < 0 ? start + round_up(-start, dilation) : start;
    const int64_t end = std::min(start + reach(axis), size);
    return {begin, end,
            count_include_pad ? std::min(reach(axis), size + padding - start) : end - begin};
  }

  Pair kernel;
  MaxPool2dOptions options;
  bool count_include_pad;
};

struct AdaptivePool final : Pool {
  explicit AdaptivePool(Pooling which, Pair size = 1)
      : Pool(which == Pooling::Max ? "adaptive_max_pool2d" : "adaptive_avg_pool2d", which),
        output(size) {}
  void fields(Fields& field) override { field("output", output); }

  Traits traits(const Types& in) const override {
    Traits all = Pool::traits(in);
    all.averages_images = averages_images(in);
    return all;
  }
  bool averages_images(const Types& /*in*/) const {
    return pooling == Pooling::Average && output == Pair(1);
  }

  int64_t count_along(int64_t Pair::*axis, const Shape& /*shape*/) const override {
    expect_pair(name(), "output size", output, 1);
    return output.*axis;
  }
  Window window(int64_t Pair::*axis, int64_t size, int64_t index) const override {
    const int64_t begin = index * size / output.*axis;
    const int64_t end = ceil_div((index + 1) * size, output.*axis);
    return {begin, end, end - begin};
  }

  Pair output;
};

// A 2-D pooling of [N, C, L] as images of one row.
template <class F>
Tensor as_rows(std::string_view op, const Tensor& x, const F& pool) {
  expect_rank(op, "input", x, 3, "[N, C, L]");
  try {
    return squeeze(pool(unsqueeze(x, 2)), 2);
  } catch (const Error& error) {
    throw Error(fmt::format("{} of input {}, as {}", op, to_string(x.shape()), error.what()));
  }
}

}  // namespace

Tensor max_pool2d(const Tensor& x, Pair kernel, const MaxPool2dOptions& options) {
  return call<SlidingPool>({x}, Pooling::Max, kernel, options);
}

Tensor avg_pool2d(const Tensor& x, Pair kernel, const AvgPool2dOptions& options) {
  const MaxPool2dOptions sliding{options.stride, options.padding, 1, options.ceil_mode};
  return call<SlidingPool>({x}, Pooling::Average, kernel, sliding, options.count_include_pad);
}

Tensor adaptive_max_pool2d(const Tensor& x, Pair output) {
  return call<AdaptivePool>({x}, Pooling::Max, output);
}

Tensor adaptive_avg_pool2d(const Tensor& x, Pair output) {
  return call<AdaptivePool>({x}, Pooling::Average, output);
}

Tensor max_pool1d(const Tensor& x, int64_t kernel, const MaxPool1dOptions& options) {
  const MaxPool2dOptions rows{{1, options.stride == 0 ? kernel : options.stride},
                              {0, options.padding},
                              {1, options.dilation},
                              options.ceil_mode};
  return as_rows("max_pool1d", x, [&](const Tensor& images) {
    return max_pool2d(images, {1, kernel}, rows);
  });
}

Tensor avg_pool1d(const Tensor& x, int64_t kernel, const AvgPool1dOptions& options) {
  const AvgPool2dOptions rows{{1, options.stride == 0 ? kernel : options.stride},
                              {0, options.padding},
                              options.ceil_mode,
                              options.count_include_pad};
  return as_rows("avg_pool1d", x, [&](const Tensor& images) {
    return avg_pool2d(images, {1, kernel}, rows);
  });
}

Tensor adaptive_max_pool1d(const Tensor& x, int64_t output) {
  return as_rows("adaptive_max_pool1d", x, [&](const Tensor& images) {
    return adaptive_max_pool2d(images, {1, output});
  });
}

Tensor adaptive_avg_pool1d(const Tensor& x, int64_t output) {
  return as_rows("adaptive_avg_pool1d", x, [&](const Tensor& images) {
    return adaptive_avg_pool2d(images, {1, output});
  });
}

void detail::list_pooling_ops(OpTable& table) {
  for (const Pooling pooling : {Pooling::Max, Pooling::Average}) {
    table.add<SlidingPool>(1, pooling);
    table.add<AdaptivePool>(1, pooling);
  }
  table.add<OnTotals<SlidingPool>>(1, "integer_avg_pool2d", Pooling::Average);
  table.add<OnTotals<AdaptivePool>>(1, "integer_adaptive_avg_pool2d", Pooling::Average);
}

}  // namespace stepgrad
