#pragma once

#include <string_view>

#include "core/tensor_impl.hpp"

namespace stepgrad::detail::kernels {

enum class Unary : uint8_t {
  Exp,
  Log,
  Sqrt,
  Abs,
  Sign,
  Floor,
  Round,
  Sigmoid,
  Tanh,
  Swish,
  Hardswish,
  Gelu,
  Softplus,
  Hardsigmoid,
  Erf,
  Ceil,
};
Tensor unary(Unary function, const Tensor& x);
/// grad * f'(x).
Tensor unary_gradient(Unary function, const Tensor& x, const Tensor& grad);

/// The shape that both broadcast to, or an error in the name of `op`.
Shape broadcast_shape(std::string_view op, const Shape& a, const Shape& b);

enum class Binary : uint8_t { Add, Subtract, Multiply, Divide, Power, Minimum, Maximum };
/// Broadcasts; the result lies in memory as the first operand of full size does.
Tensor binary(Binary function, const Tensor& a, const Tensor& b);

inline Tensor add(const Tensor& a, const Tensor& b) { return binary(Binary::Add, a, b); }
inline Tensor sub(const Tensor& a, const Tensor& b) { return binary(Binary::Subtract, a, b); }
inline Tensor mul(const Tensor& a, const Tensor& b) { return binary(Binary::Multiply, a, b); }
inline Tensor div(const Tensor& a, const Tensor& b) { return binary(Binary::Divide, a, b); }
inline Tensor scalar(double value) { return full({}, value); }

enum class Comparison : uint8_t { Equal, NotEqual, Less, LessEqual, Greater, GreaterEqual };
/// A bool tensor from operands of any dtypes.
Tensor compare(Comparison relation, const Tensor& a, const Tensor& b);
Tensor where(const Tensor& condition, const Tensor& a, const Tensor& b);

}  // namespace stepgrad::detail::kernels
