#include <stepgrad/autograd/math.hpp>
#include <stepgrad/autograd/shape.hpp>

#include "autograd/op_table.hpp"
#include "core/kernels/layout.hpp"
#include "core/kernels/pooling.hpp"
#include "core/kernels/reduce.hpp"
#include "ops/on_totals.hpp"

namespace stepgrad {

using namespace detail;

namespace {

// The axes and shapes that all reductions share. Each computes with its axes kept at size 1.
struct Reduce : Op {
  Reduce(std::string_view name, Axes over, bool keep)
      : Op(name), axes(std::move(over.list)), keepdim(keep) {}
  void fields(Fields& field) override {
    field("axes", axes);
    field("keepdim", keepdim);
  }

  std::vector<int> reduced_axes(const Shape& shape) const override {
    const int rank = static_cast<int>(shape.size());
    std::vector<int> list = axes.empty() ? row_major(rank) : axes;
    for (int& axis : list) axis = wrap_axis(name(), axis, rank);
    std::ranges::sort(list, std::greater());
    if (std::ranges::adjacent_find(list) != list.end()) refuse("an axis is named twice");
    return list;
  }
  double count(const Shape& shape) const {
    double product = 1;
    for (const int axis : reduced_axes(shape)) product *= static_cast<double>(shape[axis]);
    return product;
  }

  ValueType infer(const Types& in) const override {
    expect_floats(name(), in);
    Shape shape = in[0].shape();
    if (needs_values() && count(shape) == 0)
      refuse("shape {} has no values along the axes", to_string(shape));
    for (const int axis : reduced_axes(shape)) {
      shape[axis] = 1;
      if (!keepdim) shape.erase(shape.begin() + axis);
    }
    return {DType::Float32, shape};
  }
  Traits traits(const Types& /*in*/) const override { return {.mixes_samples = false}; }
  virtual bool needs_values() const { return false; }

  Tensor over_axes(kernels::Reduction reduction, const Tensor& x) const {
    return kernels::reduce(reduction, x, reduced_axes(x.shape()));
  }
  Tensor shaped(const Context& context, const Tensor& kept) const {
    return keepdim ? kept : kernels::reshape(kept, context.result.shape());
  }
  Tensor kept(const Tensor& grad, Shape input) const {
    for (const int axis : reduced_axes(input)) input[axis] = 1;
    return kernels::reshape(grad, input);
  }

  std::vector<int> axes;
  bool keepdim;
};

struct Sum final : Reduce {
  explicit Sum(bool mean, Axes over = {}, bool keep = false)
      : Reduce(mean ? "mean" : "sum", std::move(over), keep), averages(mean) {}

  Traits traits(const Types& /*in*/) const override {
    return {.mixes_samples = false, .averages = averages};
  }

  Tensor forward(Context& context, const Tensors& in) const override {
    const Tensor total = over_axes(kernels::Reduction::Sum, in[0]);
    if (context.needs(0)) context.state = std::make_shared<Order>(order_of(in[0]));
    return shaped(context, averages ? total / count(in[0].shape()) : total);
  }
  // For OnTotals.
  Tensor average_codes(Context& context, const kernels::Lattice& lattice,
                       const Tensor& codes) const {
    if (context.needs(0)) context.state = std::make_shared<Order>(order_of(codes));
    return shaped(context, kernels::average_codes(lattice, codes, reduced_axes(codes.shape())));
  }
  bool averages_images(const Types& in) const {
    return in[0].rank() == 4 && in[0].numel() > 0 &&
           reduced_axes(in[0].shape()) == std::vector{3, 2};
  }
  Tensors backward(const Context& context, const Tensor& grad) const override {
    const Shape& shape = context.shape(0);
    const Tensor share = kept(averages ? grad / count(shape) : grad, shape);
    return {kernels::broadcast_to(share, shape, *static_cast<const Order*>(context.state.get()))};
  }

  bool averages;
};

struct Extreme final : Reduce {
  explicit Extreme(kernels::Reduction which, Axes over = {}, bool keep = false)
      : Reduce(which == kernels::Reduction::Min ? "min" : "max", std::move(over), keep),
        reduction(which) {}
  bool needs_values() const override { return true; }

  Tensor forward(Context& context, const Tensors& in) const override {
    const Tensor extreme = over_axes(reduction, in[0]);
    context.save({in[0], extreme});
    return shaped(context, extreme);
  }
  Tensors backward(const Context& context, const Tensor& grad) const override {
    const Tensor winners = cast(context.saved(0) == context.saved(1), DType::Float32);
    return {winners * (kept(grad, context.shape(0)) / over_axes(kernels::Reduction::Sum, winners))};
  }

  kernels::Reduction reduction;
};

struct Stddev final : Reduce {
  explicit Stddev(Axes over = {}, StddevOptions options = {})
      : Reduce("stddev", std::move(over), options.keepdim), correction(options.correction) {}
  void fields(Fields& field) override {
    Reduce::fields(field);
    field("correction", correction);
  }

  Tensor forward(Context& context, const Tensors& in) const override {
    const Tensor centered =
        in[0] - over_axes(kernels::Reduction::Sum, in[0]) / count(in[0].shape());
    const Tensor deviation =
        sqrt(over_axes(kernels::Reduction::Sum, centered * centered) / freedom(in[0].shape()));
    context.save({centered, deviation});
    return shaped(context, deviation);
  }
  Tensors backward(const Context& context, const Tensor& grad) const override {
    const Tensor deviation = context.saved(1);
    const Tensor slope = kept(grad, context.shape(0)) / (deviation * freedom(context.shape(0)));
    return {context.saved(0) * where(deviation == 0, 0, slope)};
  }

  double freedom(const Shape& shape) const { return std::max(count(shape) - correction, 0.0); }

  int correction;
};

struct Argmax final : Reduce {
  explicit Argmax(int axis = 0, bool keep = false) : Reduce("argmax", axis, keep) {}

  bool needs_values() const override { return true; }
  ValueType infer(const Types& in) const override {
    if (axes.size() != 1) refuse("it takes one axis, not {}", axes.size());
    return {DType::Int64, Reduce::infer(in).shape()};
  }
  Tensor forward(Context& context, const Tensors& in) const override {
    return shaped(context, kernels::argmax(in[0], reduced_axes(in[0].shape())[0]));
  }
};

}  // namespace

Tensor sum(const Tensor& x, const Axes& axes, ReduceOptions options) {
  return call<Sum>({x}, false, axes, options.keepdim);
}

Tensor mean(const Tensor& x, const Axes& axes, ReduceOptions options) {
  return call<Sum>({x}, true, axes, options.keepdim);
}

Tensor min(const Tensor& x, const Axes& axes, ReduceOptions options) {
  return call<Extreme>({x}, kernels::Reduction::Min, axes, options.keepdim);
}

Tensor max(const Tensor& x, const Axes& axes, ReduceOptions options) {
  return call<Extreme>({x}, kernels::Reduction::Max, axes, options.keepdim);
}

Tensor stddev(const Tensor& x, const Axes& axes, StddevOptions options) {
  return call<Stddev>({x}, axes, options);
}

Tensor argmax(const Tensor& x, int axis, ReduceOptions options) {
  return call<Argmax>({x}, axis, options.keepdim);
}

Tensor argmax(const Tensor& x) { return argmax(reshape(x, {-1}), 0); }

void detail::list_reduction_ops(OpTable& table) {
  table.add<Sum>(1, false);
  table.add<Sum>(1, true);
  table.add<OnTotals<Sum>>(1, "integer_mean", true);
  table.add<Extreme>(1, kernels::Reduction::Min);
  table.add<Extreme>(1, kernels::Reduction::Max);
  table.add<Stddev>(1);
  table.add<Argmax>(1);
}

}  // namespace stepgrad
