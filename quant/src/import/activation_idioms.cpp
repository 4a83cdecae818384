#include "import/activation_idioms.hpp"

#include <cmath>
#include <numbers>

#include <stepgrad/autograd/activations.hpp>
#include <stepgrad/autograd/math.hpp>
#include <stepgrad/autograd/shape.hpp>

namespace stepgrad::quant::importing {
namespace {

std::optional<double> number_in(X x) {
  if (varies(x) || x.dtype() != DType::Float32 || x.numel() != 1) return std::nullopt;
  return x.item();
}

// Files round such numbers as 1 / 6 in their own ways.
bool is_about(double value, double wanted) { return std::abs(value / wanted - 1) < 1e-6; }

bool same(X a, X b) { return varies(a) && call_of(a) == call_of(b); }

// A value and a single number that were put together, if that keeps the shape.
struct WithNumber {
  Tensor value;
  double number;
};

std::optional<WithNumber> with_number(X y, std::string_view op) {
  const Call* call = call_of(y, op);
  for (size_t side = 0; call != nullptr && side < (op == "divide" ? 1 : 2); ++side) {
    const std::optional<double> number = number_in(call->operands[1 - side]);
    if (number && call->operands[side].shape() == y.shape())
      return WithNumber{call->operands[side], *number};
  }
  return std::nullopt;
}

// y as value * number, where the number may be 1.
WithNumber as_multiple(X y) {
  if (const auto divided = with_number(y, "divide")) return {divided->value, 1 / divided->number};
  return with_number(y, "multiply").value_or(WithNumber{y, 1});
}

// The x in y = x + number, or nothing.
Tensor without_summand(X y, double number) {
  const auto sum = with_number(y, "add");
  return sum && is_about(sum->number, number) ? sum->value : Tensor();
}

// The x in y = x * number, or nothing.
Tensor without_factor(X y, double number) {
  const WithNumber multiple = as_multiple(y);
  return is_about(multiple.number, number) ? multiple.value : Tensor();
}

// An activation is x * gate * factor, where the gate is a function of x.
struct Gated {
  Tensor x;
  double factor;
  Tensor (*activation)(X);
};

std::vector<Gated> readings_of(X gate) {
  const Tensor scaled = operand_of(without_summand(gate, 1), "erf");
  return {{operand_of(gate, "sigmoid"), 1, swish},
          {operand_of(gate, "hardsigmoid"), 1, hardswish},
          {without_summand(operand_of(gate, "relu6"), 3), 1.0 / 6, hardswish},
          {without_factor(scaled, 1 / std::numbers::sqrt2), 0.5, gelu}};
}

}  // namespace

Tensor clamped(const Call& call) {
  const auto is_clamp = [&](double low, double high) {
    return call.op == "clamp" && call.get<double>("low") == low && call.get<double>("high") == high;
  };
  X x = call.operands[0];
  if (is_clamp(0, INFINITY)) return relu(x);
  if (is_clamp(0, 6)) return relu6(x);
  if (is_clamp(0, 1)) {
    const Tensor centered = without_factor(without_summand(x, 0.5), 1.0 / 6);
    return centered.defined() ? hardsigmoid(centered) : Tensor();
  }
  if (const auto low = with_number(call.result, "maximum"); low && low->number == 0)
    return relu(low->value);
  const auto high = with_number(call.result, "minimum");
  const Tensor capped = high && high->number == 6 ? high->value
                        : is_clamp(-INFINITY, 6)  ? x
                                                  : Tensor();
  const Tensor rectified = operand_of(capped, "relu");
  return rectified.defined() ? relu6(rectified) : Tensor();
}

Tensor gated(const Call& call) {
  const WithNumber whole = as_multiple(call.result);
  const Tensor shifted = without_summand(operand_of(whole.value, "relu6"), 3);
  if (shifted.defined() && is_about(whole.number, 1.0 / 6)) return hardsigmoid(shifted);

  const Call* product = call_of(whole.value, "multiply");
  for (size_t side = 0; product != nullptr && side < 2; ++side) {
    const WithNumber gate = as_multiple(product->operands[1 - side]);
    for (const WithNumber& x :
         {{product->operands[side], 1}, as_multiple(product->operands[side])}) {
      for (const Gated& reading : readings_of(gate.value)) {
        if (same(reading.x, x.value) &&
            is_about(whole.number * gate.number * x.number, reading.factor))
          return reading.activation(x.value);
      }
    }
  }
  return {};
}

Tensor normalized(const Call& call) {
  for (size_t side = 0; call.op == "multiply" && side < 2; ++side) {
    X x = call.operands[side];
    X factor = call.operands[1 - side];
    const Call* gain = call_of(factor, "multiply");
    X plain = gain != nullptr ? gain->operands[0] : factor;
    const Tensor unshaped = operand_of(plain, "reshape");
    const Call* inverse = call_of(unshaped.defined() ? unshaped : plain, "divide");
    if (!varies(x) || inverse == nullptr || number_in(inverse->operands[0]) != 1 ||
        call_of(inverse->operands[1], "sqrt") == nullptr)
      continue;
    const Tensor y = x / reshape(inverse->operands[1], plain.shape());
    return gain != nullptr ? y * gain->operands[1] : y;
  }
  return {};
}

}  // namespace stepgrad::quant::importing
