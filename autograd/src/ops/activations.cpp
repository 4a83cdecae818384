// The activations that are more than one elementwise function; unary.cpp has the rest.
#include <stepgrad/autograd/activations.hpp>

#include <stepgrad/autograd/math.hpp>
#include <stepgrad/autograd/shape.hpp>
#include <stepgrad/core/random.hpp>

#include "autograd/fusion.hpp"
#include "autograd/op_table.hpp"

namespace stepgrad {

using namespace detail;

namespace {

struct Relu final : ElementwiseOp {
  explicit Relu(bool at_six) : ElementwiseOp(at_six ? "relu6" : "relu"), capped(at_six) {}

  Traits traits(const Types& /*in*/) const override {
    return {.mixes_samples = false, .stage = Stage::Clamp};
  }
  void join(Epilogue& epilogue, const Tensors& /*in*/) const override {
    epilogue.low = 0;
    if (capped) epilogue.high = 6;
  }

  Tensor forward(Context& context, const Tensors& in) const override {
    return Fused::forward(*this, context, in, Stage::Clamp);
  }
  Tensors backward(const Context& context, const Tensor& grad) const override {
    return Fused::backward(context, grad);
  }

  bool capped;
};

struct Softmax final : Op {
  explicit Softmax(bool logarithm, int along = -1)
      : Op(logarithm ? "log_softmax" : "softmax"), logarithmic(logarithm), axis(along) {}
  void fields(Fields& field) override { field("axis", axis); }

  ValueType infer(const Types& in) const override {
    expect_floats(name(), in);
    wrap_axis(name(), axis, in[0].rank());
    return {DType::Float32, in[0].shape()};
  }
  Traits traits(const Types& in) const override {
    return {.mixes_samples = wrap_axis(name(), axis, in[0].rank()) == 0};
  }

  Tensor forward(Context& context, const Tensors& in) const override {
    const Tensor shifted = in[0] - max(in[0], axis, {.keepdim = true});
    const Tensor powers = exp(shifted);
    Tensor y = logarithmic ? shifted - log(total(powers)) : powers / total(powers);
    context.save({y});
    return y;
  }
  Tensors backward(const Context& context, const Tensor& grad) const override {
    const Tensor y = context.saved(0);
    return {logarithmic ? grad - exp(y) * total(grad) : y * (grad - total(grad * y))};
  }

  Tensor total(const Tensor& x) const { return sum(x, axis, {.keepdim = true}); }

  bool logarithmic;
  int axis;
};

}  // namespace

Tensor relu(const Tensor& x) { return call<Relu>({x}, false); }
Tensor relu6(const Tensor& x) { return call<Relu>({x}, true); }
Tensor softmax(const Tensor& x, int axis) { return call<Softmax>({x}, false, axis); }
Tensor log_softmax(const Tensor& x, int axis) { return call<Softmax>({x}, true, axis); }

Tensor leaky_relu(const Tensor& x, float negative_slope) {
  expect_float("leaky_relu", x);
  return where(x > 0, x, x * negative_slope);
}

Tensor prelu(const Tensor& x, const Tensor& weight) {
  expect_floats("prelu", {x, weight});
  const bool one_slope = weight.numel() == 1;
  if (!one_slope && (x.rank() < 2 || weight.shape() != Shape{x.size(1)})) {
    fail("prelu", "weight has shape {}, but input {} needs one slope, or one per channel",
         to_string(weight.shape()), to_string(x.shape()));
  }
  const Shape slopes = one_slope ? Shape(x.rank(), 1) : along_axis(x.rank(), 1, x.size(1));
  return where(x > 0, x, x * reshape(weight, slopes));
}

Tensor dropout(const Tensor& x, float p) {
  expect_float("dropout", x);
  expect_probability("dropout", p);
  if (p == 0) return x;
  return x * where(rand(x.shape()) < p, 0, p < 1 ? 1 / (1 - p) : 0);
}

void detail::list_activation_ops(OpTable& table) {
  for (const bool variant : {false, true}) {
    table.add<Relu>(1, variant);
    table.add<Softmax>(1, variant);
  }
}

}  // namespace stepgrad
