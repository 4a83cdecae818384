#pragma once

#include <concepts>
#include <initializer_list>
#include <variant>
#include <vector>

#include <stepgrad/core/tensor.hpp>

namespace stepgrad::detail {
struct OperandAccess;
}

namespace stepgrad {

/// A tensor or a plain number, on either side of an operator.
struct Operand {
  Operand(Tensor values) : tensor(std::move(values)) {}
  Operand(double number);
  template <std::integral T>
  Operand(T number) : Operand(static_cast<double>(number)) {
    if (std::is_signed_v<T> || static_cast<int64_t>(number) >= 0)
      exact_ = static_cast<int64_t>(number);
  }
  Tensor tensor;

 private:
  friend struct detail::OperandAccess;
  // A number before it was rounded to float32, for comparing it with integers and float64.
  std::variant<std::monostate, int64_t, double> exact_;
};

/// Elementwise arithmetic in float32, broadcasting as NumPy does.
Tensor operator+(const Operand& a, const Operand& b);
Tensor operator-(const Operand& a, const Operand& b);
Tensor operator*(const Operand& a, const Operand& b);
Tensor operator/(const Operand& a, const Operand& b);
Tensor operator-(const Tensor& x);
Tensor pow(const Operand& base, const Operand& exponent);
Tensor minimum(const Operand& a, const Operand& b);
Tensor maximum(const Operand& a, const Operand& b);

/// Elementwise comparisons of any dtypes, giving bool tensors; beside float32, a number is one too.
Tensor operator==(const Operand& a, const Operand& b);
Tensor operator!=(const Operand& a, const Operand& b);
Tensor operator<(const Operand& a, const Operand& b);
Tensor operator<=(const Operand& a, const Operand& b);
Tensor operator>(const Operand& a, const Operand& b);
Tensor operator>=(const Operand& a, const Operand& b);

/// `a` where the bool `condition` holds, else `b`.
Tensor where(const Tensor& condition, const Operand& a, const Operand& b);
/// Each value limited to [low, high].
Tensor clamp(const Tensor& x, float low, float high);

/// Elementwise functions; `round` takes ties to even.
Tensor exp(const Tensor& x);
Tensor log(const Tensor& x);
Tensor sqrt(const Tensor& x);
Tensor abs(const Tensor& x);
Tensor sign(const Tensor& x);
Tensor floor(const Tensor& x);
Tensor round(const Tensor& x);

/// The matrix product with NumPy's rules for vectors and for broadcast batches.
Tensor matmul(const Tensor& a, const Tensor& b);

/// One axis or several; none stands for all.
struct Axes {
  Axes() = default;
  Axes(int axis) : list{axis} {}
  Axes(std::initializer_list<int> axes) : list(axes) {}
  Axes(std::vector<int> axes) : list(std::move(axes)) {}
  std::vector<int> list;
};

/// Whether reduced axes stay, with size 1.
struct ReduceOptions {
  bool keepdim = false;
};

/// `stddev` divides by the count less `correction`.
struct StddevOptions {
  int correction = 1;
  bool keepdim = false;
};

/// Reductions over axes; equal extremes share the gradient of `min` and `max`.
Tensor sum(const Tensor& x, const Axes& axes = {}, ReduceOptions options = {});
Tensor mean(const Tensor& x, const Axes& axes = {}, ReduceOptions options = {});
Tensor stddev(const Tensor& x, const Axes& axes = {}, StddevOptions options = {});
Tensor min(const Tensor& x, const Axes& axes = {}, ReduceOptions options = {});
Tensor max(const Tensor& x, const Axes& axes = {}, ReduceOptions options = {});

/// The int64 index of the first maximum along an axis.
Tensor argmax(const Tensor& x, int axis, ReduceOptions options = {});
/// The int64 index of the first maximum among all elements in row-major order.
Tensor argmax(const Tensor& x);

}  // namespace stepgrad
