// ONNX's elementwise ops and reductions.
#include <array>
#include <cfloat>
#include <cmath>
#include <numbers>

#include <stepgrad/autograd/activations.hpp>
#include <stepgrad/autograd/math.hpp>

#include "autograd/onnx_ops.hpp"
#include "core/kernels/elementwise.hpp"
#include "import/node_reader.hpp"

namespace stepgrad::quant::importing {

using namespace detail;

namespace {

Tensor floats(X x) { return as_dtype(x, DType::Float32); }

// Our arithmetic is in float32. Integers are sizes and indices, so they are constants and are
// worked out here, exactly.
template <size_t kCount, class Function>
Tensor on_integers(const std::array<Tensor, kCount>& operands, const Function& function) {
  Shape shape;
  for (X x : operands) {
    if (varies(x)) refuse("arithmetic on integers must not depend on the values of the input");
    shape = kernels::broadcast_shape("broadcasting", shape, x.shape());
  }
  std::array<std::vector<int64_t>, kCount> lists;
  for (size_t i = 0; i < kCount; ++i)
    lists[i] = expand(as_dtype(operands[i], DType::Int64), shape).template to_vector<int64_t>();
  for (size_t at = 0; at < lists[0].size(); ++at)
    lists[0][at] = std::apply([&](const auto&... list) { return function(list[at]...); }, lists);
  return as_dtype(tensor(lists[0], shape), operands.back().dtype());
}

template <Tensor (*kOnFloats)(const Operand&, const Operand&), auto kOnIntegers>
Tensor arithmetic(X a, X b) {
  return a.dtype() == DType::Float32 ? kOnFloats(a, b) : on_integers<2>({a, b}, kOnIntegers);
}

template <class Operator>
int64_t wrapping(int64_t a, int64_t b) {
  return static_cast<int64_t>(Operator()(static_cast<uint64_t>(a), static_cast<uint64_t>(b)));
}
int64_t quotient(int64_t a, int64_t b) {
  if (b == 0 || (a == INT64_MIN && b == -1)) refuse("{} cannot be divided by {}", a, b);
  return a / b;
}
int64_t lesser(int64_t a, int64_t b) { return std::min(a, b); }
int64_t greater(int64_t a, int64_t b) { return std::max(a, b); }

constexpr auto kAdd = arithmetic<stepgrad::operator+, wrapping<std::plus<>>>;
constexpr auto kSubtract = arithmetic<stepgrad::operator-, wrapping<std::minus<>>>;
constexpr auto kMultiply = arithmetic<stepgrad::operator*, wrapping<std::multiplies<>>>;
constexpr auto kDivide = arithmetic<stepgrad::operator/, quotient>;
constexpr auto kMinimum = arithmetic<minimum, lesser>;
constexpr auto kMaximum = arithmetic<maximum, greater>;

template <Tensor (*kFunction)(X)>
Tensor unary(C c) {
  return kFunction(c[0]);
}

template <Tensor (*kFunction)(X, X)>
Tensor binary(C c) {
  return kFunction(c[0], c[1]);
}

template <Tensor (*kFunction)(X, X)>
Tensor of_all(C c) {
  Tensor y = c[0];
  for (size_t place = 1; place < c.in.size(); ++place) y = kFunction(y, c[place]);
  return y;
}

Tensor negative(X x) { return kMultiply(x, full({}, -1, x.dtype())); }
Tensor absolute(X x) { return x.dtype() == DType::Float32 ? abs(x) : kMaximum(x, negative(x)); }

Tensor modulo(C c) {
  if (c[0].dtype() == DType::Float32) refuse("it is supported for integers only");
  const bool follows_divisor = c.integer("fmod", 0) == 0;
  return on_integers<2>({c[0], c[1]}, [&](int64_t a, int64_t b) {
    const int64_t rest = a - quotient(a, b) * b;
    return follows_divisor && rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
  });
}

Tensor power(C c) {
  const Tensor exponent = floats(c[1]);
  const bool squares = !varies(exponent) && exponent.rank() == 0 && exponent.item() == 2;
  return squares ? kMultiply(c[0], c[0]) : pow(c[0], exponent);
}

Tensor choose(X condition, X yes, X no) {
  if (yes.dtype() == DType::Float32 || yes.dtype() == DType::Bool)
    return as_dtype(where(condition, floats(yes), floats(no)), yes.dtype());
  return on_integers<3>({condition, yes, no},
                        [](int64_t holds, int64_t a, int64_t b) { return holds ? a : b; });
}

Tensor triangle(C c) {
  const Tensor columns = counting(c[0].size(-1));
  const Tensor rows = unsqueeze(counting(c[0].size(-2)), 1);
  const Tensor diagonal = c.optional(1).defined() ? kAdd(rows, c[1]) : rows;
  return choose(c.integer("upper", 1) != 0 ? columns >= diagonal : columns <= diagonal, c[0],
                zeros({}, c[0].dtype()));
}

// We have no such ops, but tables of positions need only constants.
template <bool kSine>
Tensor wave(C c) {
  if (varies(c[0])) refuse("it is supported for constants only; export the model without it");
  Tensor y = clone(c[0]);
  for (float& value : y.write<float>()) value = kSine ? std::sin(value) : std::cos(value);
  return y;
}

Tensor clip(C c) {
  if (c[0].dtype() != DType::Float32 || std::any_of(c.in.begin() + 1, c.in.end(), varies)) {
    const Tensor y = c.optional(1).defined() ? kMaximum(c[0], c[1]) : c[0];
    return c.optional(2).defined() ? kMinimum(y, c[2]) : y;
  }
  const auto bound = [&](size_t place, Text name, float open) {
    const std::vector<float> given = c.reals(place, name);
    return given.empty() || given[0] == std::copysign(FLT_MAX, open) ? open : given[0];
  };
  const float high = bound(2, "max", INFINITY);
  return clamp(c[0], std::min(bound(1, "min", -INFINITY), high), high);
}

Tensor hard_sigmoid(C c) {
  return clamp(c[0] * c.real("alpha", 0.2F) + c.real("beta", 0.5F), 0, 1);
}

// Without the minimum, the branch that is not taken could overflow and spoil the gradient.
Tensor elu(X x, float alpha) { return where(x > 0, x, (exp(minimum(x, 0)) - 1) * alpha); }

Tensor selu(C c) { return elu(c[0], c.real("alpha", 1.6732632F)) * c.real("gamma", 1.050701F); }

Tensor gelu_of(C c) {
  X x = c[0];
  if (c.text("approximate", "none") == "none") return gelu(x);
  const Tensor cubic = (x * x * 0.044715 + 1) * x;
  return x * sigmoid(cubic * std::sqrt(8 / std::numbers::pi));
}

Tensor swish_of(C c) {
  const float alpha = c.real("alpha", 1);
  return alpha == 1 ? swish(c[0]) : c[0] * sigmoid(c[0] * alpha);
}

// Before opset 13, all axes from `axis` on count as one.
template <Tensor (*kFunction)(X, int)>
Tensor softmax_like(C c) {
  if (c.file.opset >= 13) return kFunction(c[0], c.axis(-1));
  return reshape(kFunction(flatten(c[0], c.axis(1)), c.axis(1)), c[0].shape());
}

// The axes of a reduction, which may be none.
struct Over {
  explicit Over(C c) : axes(c.axes(1, c[0].rank())), keepdim(c.integer("keepdims", 1) != 0) {
    if (axes.empty() && c.integer("noop_with_empty_axes", 0) == 0) axes = row_major(c[0].rank());
  }
  Tensor operator()(Tensor (*reduction)(X, const Axes&, ReduceOptions), X x) const {
    return axes.empty() ? x : reduction(x, axes, {keepdim});
  }

  std::vector<int> axes;
  bool keepdim;
};

template <Tensor (*kReduction)(X, const Axes&, ReduceOptions)>
Tensor reduce(C c) {
  return Over(c)(kReduction, c[0]);
}

// Multiplies one half by the other until one element is left.
Tensor product(X x, const Axes& axes, ReduceOptions options) {
  Tensor y = x;
  Shape shape;
  for (int axis = 0; axis < x.rank(); ++axis) {
    const bool reduced = std::ranges::count(axes.list, axis) > 0;
    if (!reduced || options.keepdim) shape.push_back(reduced ? 1 : x.size(axis));
    while (reduced && y.size(axis) != 1) {
      const int64_t half = std::max<int64_t>((y.size(axis) + 1) / 2, 1);
      Shape amounts(2 * x.rank());
      amounts[x.rank() + axis] = 2 * half - y.size(axis);
      y = padded(y, amounts, {.value = 1});
      y = kMultiply(slice(y, axis, 0, half), slice(y, axis, half));
    }
  }
  return reshape(y, shape);
}

Tensor log_sum_exp(X x, const Axes& axes, ReduceOptions options) {
  const Tensor peak = clamp(max(x, axes, {.keepdim = true}), -FLT_MAX, FLT_MAX);
  const Tensor rest = log(sum(exp(x - peak), axes, options));
  return rest + reshape(peak, rest.shape());
}

// The root's slope at 0 is infinite, and quantized values are often all 0.
Tensor euclidean_norm(C c) { return sqrt(clamp(Over(c)(sum, c[0] * c[0]), FLT_MIN, INFINITY)); }

template <bool kLargest>
Tensor index_of(C c) {
  return argmax(kLargest ? c[0] : -c[0], c.axis(0), {c.integer("keepdims", 1) != 0});
}

constexpr Text kOfReductions = "axes keepdims noop_with_empty_axes";
constexpr Text kOfIndices = "axis keepdims select_last_index=0";

const OpRow kMathRows[] = {
    {"Add", binary<kAdd>},
    {"Sub", binary<kSubtract>},
    {"Mul", binary<kMultiply>},
    {"Div", binary<kDivide>},
    {"Min", of_all<kMinimum>},
    {"Max", of_all<kMaximum>},
    {"Sum", of_all<kAdd>},
    {"Mean", [](C c) { return of_all<kAdd>(c) / c.in.size(); }},
    {"Mod", modulo, "fmod"},
    {"Pow", power},
    {"Clip", clip, "min max"},

    {"Abs", unary<absolute>},
    {"Ceil", unary<detail::ceil>},
    {"Cos", wave<false>},
    {"Erf", unary<detail::erf>},
    {"Exp", unary<stepgrad::exp>},
    {"Floor", unary<stepgrad::floor>},
    {"Log", unary<stepgrad::log>},
    {"Neg", unary<negative>},
    {"Reciprocal", [](C c) { return 1 / c[0]; }},
    {"Round", unary<stepgrad::round>},
    {"Sign", unary<sign>},
    {"Sin", wave<true>},
    {"Sqrt", unary<stepgrad::sqrt>},

    {"Equal", [](C c) { return c[0] == c[1]; }},
    {"Greater", [](C c) { return c[0] > c[1]; }},
    {"GreaterOrEqual", [](C c) { return c[0] >= c[1]; }},
    {"Less", [](C c) { return c[0] < c[1]; }},
    {"LessOrEqual", [](C c) { return c[0] <= c[1]; }},
    {"IsNaN", [](C c) { return c[0] != c[0]; }},
    {"Not", [](C c) { return c[0] == 0; }},
    {"And", [](C c) { return c[0] > (c[1] == 0); }},
    {"Or", [](C c) { return c[0] >= (c[1] == 0); }},
    {"Xor", [](C c) { return c[0] != c[1]; }},
    {"Where", [](C c) { return choose(c[0], c[1], c[2]); }},
    {"Trilu", triangle, "upper"},

    {"Elu", [](C c) { return elu(c[0], c.real("alpha", 1)); }, "alpha"},
    {"Gelu", gelu_of, "approximate=none|tanh"},
    {"HardSigmoid", hard_sigmoid, "alpha beta"},
    {"HardSwish", unary<hardswish>},
    {"LeakyRelu", [](C c) { return leaky_relu(c[0], c.real("alpha", 0.01F)); }, "alpha"},
    {"LogSoftmax", softmax_like<log_softmax>, "axis"},
    {"Mish", [](C c) { return c[0] * tanh(softplus(c[0])); }},
    {"PRelu", [](C c) { return where(c[0] > 0, c[0], c[0] * c[1]); }},
    {"Relu", unary<relu>},
    {"Selu", selu, "alpha gamma"},
    {"Sigmoid", unary<sigmoid>},
    {"Softmax", softmax_like<softmax>, "axis"},
    {"Softplus", unary<softplus>},
    {"Softsign", [](C c) { return c[0] / (abs(c[0]) + 1); }},
    {"Swish", swish_of, "alpha"},
    {"Tanh", unary<stepgrad::tanh>},

    {"ArgMax", index_of<true>, kOfIndices},
    {"ArgMin", index_of<false>, kOfIndices},
    {"ReduceL1", [](C c) { return Over(c)(sum, abs(c[0])); }, kOfReductions},
    {"ReduceL2", euclidean_norm, kOfReductions},
    {"ReduceLogSum", [](C c) { return log(reduce<sum>(c)); }, kOfReductions},
    {"ReduceLogSumExp", reduce<log_sum_exp>, kOfReductions},
    {"ReduceMax", reduce<stepgrad::max>, kOfReductions},
    {"ReduceMean", reduce<mean>, kOfReductions},
    {"ReduceMin", reduce<stepgrad::min>, kOfReductions},
    {"ReduceProd", reduce<product>, kOfReductions},
    {"ReduceSum", reduce<sum>, kOfReductions},
    {"ReduceSumSquare", [](C c) { return Over(c)(sum, c[0] * c[0]); }, kOfReductions},
};

}  // namespace

std::span<const OpRow> math_rows() { return kMathRows; }

}  // namespace stepgrad::quant::importing
