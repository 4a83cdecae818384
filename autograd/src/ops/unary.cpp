// Elementwise functions of one tensor.
#include <array>

#include <stepgrad/autograd/activations.hpp>
#include <stepgrad/autograd/math.hpp>
#include <stepgrad/autograd/shape.hpp>

#include "autograd/fusion.hpp"
#include "autograd/onnx_ops.hpp"
#include "autograd/op_table.hpp"
#include "core/dtype_table.hpp"
#include "core/kernels/elementwise.hpp"
#include "core/kernels/layout.hpp"

namespace stepgrad {

using namespace detail;
using kernels::Unary;

namespace {

constexpr std::array kNames = {"exp",      "log",         "sqrt", "abs",   "sign",      "floor",
                               "round",    "sigmoid",     "tanh", "swish", "hardswish", "gelu",
                               "softplus", "hardsigmoid", "erf",  "ceil"};

struct UnaryOp final : ElementwiseOp {
  explicit UnaryOp(Unary which)
      : ElementwiseOp(kNames.at(static_cast<size_t>(which))), function(which) {}

  Traits traits(const Types& in) const override {
    Traits all = ElementwiseOp::traits(in);
    if (Epilogue::computes(function)) all.stage = Stage::Function;
    return all;
  }
  void join(Epilogue& epilogue, const Tensors& /*in*/) const override {
    epilogue.function = function;
  }

  Tensor forward(Context& context, const Tensors& in) const override {
    if (Epilogue::computes(function)) return Fused::forward(*this, context, in, Stage::Function);
    context.save(in);
    return kernels::unary(function, in[0]);
  }
  Tensors backward(const Context& context, const Tensor& grad) const override {
    if (context.state) return Fused::backward(context, grad);
    return {kernels::unary_gradient(function, context.saved(0), grad)};
  }

  Unary function;
};

struct Clamp final : ElementwiseOp {
  explicit Clamp(float from = 0, float to = 0) : ElementwiseOp("clamp"), low(from), high(to) {}
  void fields(Fields& field) override {
    field("low", low);
    field("high", high);
  }

  ValueType infer(const Types& in) const override {
    if (!(low <= high)) refuse("the range {} to {} is empty", low, high);
    return ElementwiseOp::infer(in);
  }
  Tensor forward(Context& context, const Tensors& in) const override {
    Tensor y = minimum(maximum(in[0], low), high);
    context.save({context.needs(0) ? y == in[0] : Tensor()});
    return y;
  }
  Tensors backward(const Context& context, const Tensor& grad) const override {
    return {where(context.saved(0), grad, 0)};
  }

  float low;
  float high;
};

struct Cast final : ElementwiseOp {
  explicit Cast(DType to = DType::Float32) : ElementwiseOp("cast"), dtype(to) {}
  void fields(Fields& field) override {
    std::vector<std::string_view> names;
    for (const DTypeRow& row : dtype_table()) names.push_back(row.name);
    field("dtype", dtype, names);
  }

  ValueType infer(const Types& in) const override { return {dtype, in[0].shape()}; }
  Tensor forward(Context& /*context*/, const Tensors& in) const override {
    return snapshot(kernels::cast(in[0], dtype));
  }
  Tensors backward(const Context& /*context*/, const Tensor& grad) const override { return {grad}; }

  DType dtype;
};

}  // namespace

Tensor exp(const Tensor& x) { return call<UnaryOp>({x}, Unary::Exp); }
Tensor log(const Tensor& x) { return call<UnaryOp>({x}, Unary::Log); }
Tensor sqrt(const Tensor& x) { return call<UnaryOp>({x}, Unary::Sqrt); }
Tensor abs(const Tensor& x) { return call<UnaryOp>({x}, Unary::Abs); }
Tensor sign(const Tensor& x) { return call<UnaryOp>({x}, Unary::Sign); }
Tensor floor(const Tensor& x) { return call<UnaryOp>({x}, Unary::Floor); }
Tensor round(const Tensor& x) { return call<UnaryOp>({x}, Unary::Round); }
Tensor sigmoid(const Tensor& x) { return call<UnaryOp>({x}, Unary::Sigmoid); }
Tensor tanh(const Tensor& x) { return call<UnaryOp>({x}, Unary::Tanh); }
Tensor swish(const Tensor& x) { return call<UnaryOp>({x}, Unary::Swish); }
Tensor hardswish(const Tensor& x) { return call<UnaryOp>({x}, Unary::Hardswish); }
Tensor hardsigmoid(const Tensor& x) { return call<UnaryOp>({x}, Unary::Hardsigmoid); }
Tensor gelu(const Tensor& x) { return call<UnaryOp>({x}, Unary::Gelu); }
Tensor softplus(const Tensor& x) { return call<UnaryOp>({x}, Unary::Softplus); }
Tensor detail::erf(const Tensor& x) { return call<UnaryOp>({x}, Unary::Erf); }
Tensor detail::ceil(const Tensor& x) { return call<UnaryOp>({x}, Unary::Ceil); }
Tensor clamp(const Tensor& x, float low, float high) { return call<Clamp>({x}, low, high); }
Tensor cast(const Tensor& x, DType dtype) { return call<Cast>({x}, dtype); }
Tensor clone(const Tensor& x) { return cast(x, x.dtype()); }

void detail::list_unary_ops(OpTable& table) {
  for (size_t i = 0; i < kNames.size(); ++i) table.add<UnaryOp>(1, static_cast<Unary>(i));
  table.add<Clamp>(1);
  table.add<Cast>(1);
}

}  // namespace stepgrad
