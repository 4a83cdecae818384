// Elementwise ops of several tensors, which broadcast.
#include <array>

#include <stepgrad/autograd/math.hpp>

#include "autograd/fusion.hpp"
#include "autograd/op_table.hpp"
#include "core/dtype_table.hpp"
#include "core/kernels/elementwise.hpp"
#include "core/kernels/layout.hpp"

namespace stepgrad {

using namespace detail;
using kernels::Binary;
using kernels::Comparison;

struct detail::OperandAccess {
  static const auto& exact(const Operand& operand) { return operand.exact_; }
};

namespace {

struct Joining : ElementwiseOp {
  using ElementwiseOp::ElementwiseOp;
  Traits traits(const Types& /*in*/) const override {
    return {.mixes_samples = false, .joins = true};
  }
};

struct Add final : Joining {
  Add() : Joining("add") {}

  // The term whose chain the sum joins. A new chain pays if it spares making a term's floats.
  static std::optional<size_t> chained_side(const Tensors& in) {
    if (in[0].shape() != in[1].shape()) return std::nullopt;
    for (size_t side = 0; side < 2; ++side) {
      if (Fused::open_for(in[side], Stage::Add)) return side;
    }
    if (Held::is_small(in[0]) || Held::is_small(in[1])) return 0;
    return std::nullopt;
  }

  Traits traits(const Types& in) const override {
    Traits all = Joining::traits(in);
    if (in[0].shape() == in[1].shape()) all.stage = Stage::Add;
    return all;
  }

  Tensor forward(Context& context, const Tensors& in) const override {
    const std::optional<size_t> side = chained_side(in);
    if (!side) return kernels::binary(Binary::Add, in[0], in[1]);
    Fused fused = Fused::extend(context, in, *side, Stage::Add);
    fused.residual = Held::of(in[1 - *side], fused.order);
    return std::move(fused).finish(context);
  }
  Tensors backward(const Context& context, const Tensor& grad) const override {
    return context.state ? Fused::backward(context, grad) : Tensors{grad, grad};
  }
};

struct Subtract final : Joining {
  Subtract() : Joining("subtract") {}

  Tensor forward(Context& /*context*/, const Tensors& in) const override {
    return kernels::binary(Binary::Subtract, in[0], in[1]);
  }
  Tensors backward(const Context& context, const Tensor& grad) const override {
    return {grad, context.needs(1) ? -grad : Tensor()};
  }
};

struct Multiply final : Joining {
  Multiply() : Joining("multiply") {}

  static bool is_gate(const Shape& gate, const Shape& x) {
    return x.size() == 4 && gate == Shape{x[0], x[1], 1, 1} && gate != x && numel(x) > 0;
  }

  Traits traits(const Types& in) const override {
    Traits all = Joining::traits(in);
    all.gates = is_gate(in[0].shape(), in[1].shape()) || is_gate(in[1].shape(), in[0].shape());
    return all;
  }

  Tensor forward(Context& context, const Tensors& in) const override {
    for (size_t side = 0; side < 2; ++side) {
      if (is_gate(in[1 - side].shape(), in[side].shape()) && has_order(in[side], innermost(1, 4)))
        return Fused::gated(context, in, side).finish(context);
    }
    context.save({context.needs(1) ? in[0] : Tensor(), context.needs(0) ? in[1] : Tensor()});
    return kernels::binary(Binary::Multiply, in[0], in[1]);
  }
  Tensors backward(const Context& context, const Tensor& grad) const override {
    if (context.state) return Fused::backward(context, grad);
    return {context.needs(0) ? grad * context.saved(1) : Tensor(),
            context.needs(1) ? grad * context.saved(0) : Tensor()};
  }
};

struct Divide final : ElementwiseOp {
  Divide() : ElementwiseOp("divide") {}

  Tensor forward(Context& context, const Tensors& in) const override {
    context.save({context.needs(1) ? in[0] : Tensor(), in[1]});
    return kernels::binary(Binary::Divide, in[0], in[1]);
  }
  Tensors backward(const Context& context, const Tensor& grad) const override {
    const Tensor divisor = context.saved(1);
    const Tensor da = grad / divisor;
    return {da, context.needs(1) ? -da * (context.saved(0) / divisor) : Tensor()};
  }
};

struct Power final : ElementwiseOp {
  Power() : ElementwiseOp("pow") {}

  Tensor forward(Context& context, const Tensors& in) const override {
    context.save(in);
    return kernels::binary(Binary::Power, in[0], in[1]);
  }
  // Where the formulas meet 0 * infinity, the limit is 0.
  Tensors backward(const Context& context, const Tensor& grad) const override {
    const Tensor x = context.saved(0);
    const Tensor p = context.saved(1);
    return {context.needs(0) ? grad * where(p == 0, 0, p * pow(x, p - 1)) : Tensor(),
            context.needs(1) ? grad * pow(x, p) * where(p < 0, log(x), where(x == 0, 0, log(x)))
                             : Tensor()};
  }
};

struct ExtremeOfTwo final : Joining {
  explicit ExtremeOfTwo(Binary which)
      : Joining(which == Binary::Minimum ? "minimum" : "maximum"), function(which) {}

  Tensor forward(Context& context, const Tensors& in) const override {
    context.save(in);
    return kernels::binary(function, in[0], in[1]);
  }
  Tensors backward(const Context& context, const Tensor& grad) const override {
    const Tensor a = context.saved(0);
    const Tensor b = context.saved(1);
    const Tensor share = where(a == b, grad * 0.5, grad);
    const auto unless_beaten = [&](const Tensor& x, const Tensor& other) {
      return where(function == Binary::Minimum ? x > other : x < other, 0, share);
    };
    return {context.needs(0) ? unless_beaten(a, b) : Tensor(),
            context.needs(1) ? unless_beaten(b, a) : Tensor()};
  }

  Binary function;
};

constexpr std::array kRelations = {"equal",      "not_equal", "less",
                                   "less_equal", "greater",   "greater_equal"};

struct Compare final : ElementwiseOp {
  explicit Compare(Comparison which)
      : ElementwiseOp(kRelations.at(static_cast<size_t>(which))), relation(which) {}

  ValueType infer(const Types& in) const override {
    return {DType::Bool, kernels::broadcast_shape(name(), in[0].shape(), in[1].shape())};
  }
  Tensor forward(Context& /*context*/, const Tensors& in) const override {
    return kernels::compare(relation, in[0], in[1]);
  }

  Comparison relation;
};

struct Where final : ElementwiseOp {
  Where() : ElementwiseOp("where") {}

  ValueType infer(const Types& in) const override {
    if (in[0].dtype() != DType::Bool)
      refuse("the condition holds {}, not bool", to_string(in[0].dtype()));
    return ElementwiseOp::infer({{DType::Float32, in[0].shape()}, in[1], in[2]});
  }
  Tensor forward(Context& context, const Tensors& in) const override {
    context.save({in[0]});
    return kernels::where(in[0], in[1], in[2]);
  }
  Tensors backward(const Context& context, const Tensor& grad) const override {
    return {{},
            context.needs(1) ? where(context.saved(0), grad, 0) : Tensor(),
            context.needs(2) ? where(context.saved(0), 0, grad) : Tensor()};
  }
};

template <class Kind, class... Arguments>
Tensor of(const Operand& a, const Operand& b, Arguments... arguments) {
  return call<Kind>({a.tensor, b.tensor}, arguments...);
}

// Beside float32 a number is rounded as the elements were, so that x == 0.1 can hold; beside
// narrower floats it is rounded to float32 too, and no further. Beside anything else it keeps its
// value, in a wider dtype if float32 cannot hold that.
Tensor comparable(const Operand& operand, const Operand& other) {
  constexpr int64_t kWholeInFloat = int64_t{1} << 24;
  const DType beside = other.tensor.dtype();
  if (row_of(beside).floating && beside != DType::Float64) return operand.tensor;
  if (const auto* whole = std::get_if<int64_t>(&OperandAccess::exact(operand))) {
    const bool fits = *whole >= -kWholeInFloat && *whole <= kWholeInFloat;
    return fits ? operand.tensor : tensor<int64_t>({*whole}, {});
  }
  const auto* real = std::get_if<double>(&OperandAccess::exact(operand));
  if (real == nullptr || *real == *data(operand.tensor)) return operand.tensor;
  return full({}, *real, DType::Float64);
}

Tensor compared(const Operand& a, const Operand& b, Comparison relation) {
  return call<Compare>({comparable(a, b), comparable(b, a)}, relation);
}

}  // namespace

Operand::Operand(double number) : tensor(full({}, number)), exact_(number) {}

Tensor operator+(const Operand& a, const Operand& b) { return of<Add>(a, b); }
Tensor operator-(const Operand& a, const Operand& b) { return of<Subtract>(a, b); }
Tensor operator*(const Operand& a, const Operand& b) { return of<Multiply>(a, b); }
Tensor operator/(const Operand& a, const Operand& b) { return of<Divide>(a, b); }
Tensor operator-(const Tensor& x) { return x * -1; }
Tensor pow(const Operand& base, const Operand& exponent) { return of<Power>(base, exponent); }
Tensor minimum(const Operand& a, const Operand& b) {
  return of<ExtremeOfTwo>(a, b, Binary::Minimum);
}
Tensor maximum(const Operand& a, const Operand& b) {
  return of<ExtremeOfTwo>(a, b, Binary::Maximum);
}

Tensor operator==(const Operand& a, const Operand& b) { return compared(a, b, Comparison::Equal); }
Tensor operator!=(const Operand& a, const Operand& b) {
  return compared(a, b, Comparison::NotEqual);
}
Tensor operator<(const Operand& a, const Operand& b) { return compared(a, b, Comparison::Less); }
Tensor operator<=(const Operand& a, const Operand& b) {
  return compared(a, b, Comparison::LessEqual);
}
Tensor operator>(const Operand& a, const Operand& b) { return compared(a, b, Comparison::Greater); }
Tensor operator>=(const Operand& a, const Operand& b) {
  return compared(a, b, Comparison::GreaterEqual);
}

Tensor where(const Tensor& condition, const Operand& a, const Operand& b) {
  return call<Where>({condition, a.tensor, b.tensor});
}

void detail::list_binary_ops(OpTable& table) {
  table.add<Add>(2);
  table.add<Subtract>(2);
  table.add<Multiply>(2);
  table.add<Divide>(2);
  table.add<Power>(2);
  table.add<ExtremeOfTwo>(2, Binary::Minimum);
  table.add<ExtremeOfTwo>(2, Binary::Maximum);
  for (size_t i = 0; i < kRelations.size(); ++i) table.add<Compare>(2, static_cast<Comparison>(i));
  table.add<Where>(3);
}

}  // namespace stepgrad
