#include <cmath>

#include "core/fail.hpp"
#include "core/kernels/elementwise.hpp"
#include "core/kernels/layout.hpp"
#include "kernels/strided.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/binary.cpp"
#include <hwy/foreach_target.h>

#include "kernels/functions-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace stepgrad::detail::kernels::HWY_NAMESPACE {
namespace {

// Each operand's step is 1, or 0 for one value repeated.
void binary_row(Binary function, const float* a, int64_t a_step, const float* b, int64_t b_step,
                float* out, int64_t count) {
  const auto run = [&](const auto& f) STEPGRAD_INLINE {
    for_vectors(count, [&](int64_t i, int64_t n) STEPGRAD_INLINE {
      store(f(a_step ? load(a + i, n) : splat(*a), b_step ? load(b + i, n) : splat(*b)), out + i,
            n);
    });
  };
  switch (function) {
    case Binary::Add: return run([](V x, V y) STEPGRAD_INLINE { return x + y; });
    case Binary::Subtract: return run([](V x, V y) STEPGRAD_INLINE { return x - y; });
    case Binary::Multiply: return run([](V x, V y) STEPGRAD_INLINE { return x * y; });
    case Binary::Divide: return run([](V x, V y) STEPGRAD_INLINE { return x / y; });
    case Binary::Power: return run([](V x, V y) STEPGRAD_INLINE { return power(x, y); });
    case Binary::Minimum: return run([](V x, V y) STEPGRAD_INLINE { return smaller(x, y); });
    case Binary::Maximum: return run([](V x, V y) STEPGRAD_INLINE { return larger(x, y); });
  }
}

void compare_row(Comparison relation, const float* a, int64_t a_step, const float* b,
                 int64_t b_step, uint8_t* out, int64_t count) {
  for_vectors(count, [&](int64_t i, int64_t n) STEPGRAD_INLINE {
    const V x = a_step ? load(a + i, n) : splat(*a);
    const V y = b_step ? load(b + i, n) : splat(*b);
    M holds = x == y;
    if (relation == Comparison::NotEqual) holds = hn::Not(holds);
    if (relation == Comparison::Less) holds = x < y;
    if (relation == Comparison::LessEqual) holds = x <= y;
    if (relation == Comparison::Greater) holds = x > y;
    if (relation == Comparison::GreaterEqual) holds = x >= y;
    store_low_bytes(hn::IfThenElseZero(holds, hn::BitCast(Floats(), hn::Set(Ints(), 1))), out + i,
                    n);
  });
}

void where_row(const uint8_t* condition, const float* a, int64_t a_step, const float* b,
               int64_t b_step, float* out, int64_t count) {
  for_vectors(count, [&](int64_t i, int64_t n) STEPGRAD_INLINE {
    const V x = a_step ? load(a + i, n) : splat(*a);
    const V y = b_step ? load(b + i, n) : splat(*b);
    store(hn::IfThenElse(load_integers(condition + i, n) > zero(), x, y), out + i, n);
  });
}

}  // namespace
}  // namespace stepgrad::detail::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace stepgrad::detail::kernels {

HWY_EXPORT(binary_row);
HWY_EXPORT(compare_row);
HWY_EXPORT(where_row);

namespace {

Order result_order(const Shape& shape, std::initializer_list<Tensor> operands) {
  for (const Tensor& operand : operands) {
    if (operand.shape() == shape) return order_of(operand);
  }
  return row_major(static_cast<int>(shape.size()));
}

// Calls row(a, a_step, b, b_step, offset in the result, length), with steps of 0 or 1.
template <class T, class F>
void for_rows(const Tensor& result, Tensor a, Tensor b, const F& row) {
  const Shape& shape = result.shape();
  const auto plan = [&] {
    return Strided<3>(
        shape, {impl(result).strides, broadcast_strides(a, shape), broadcast_strides(b, shape)});
  };
  Strided<3> walk = plan();
  if (walk.steps()[1] > 1 || walk.steps()[2] > 1) {
    if (walk.steps()[1] > 1) a = broadcast_to(a, shape, order_of(result));
    if (walk.steps()[2] > 1) b = broadcast_to(b, shape, order_of(result));
    walk = plan();
  }
  const T* left = data<T>(a);
  const T* right = data<T>(b);
  walk.run([&](const Strided<3>::Offsets& at, int64_t length) {
    row(left + at[1], walk.steps()[1], right + at[2], walk.steps()[2], at[0], length);
  });
}

}  // namespace

Shape broadcast_shape(std::string_view op, const Shape& a, const Shape& b) {
  Shape shape = a.size() >= b.size() ? a : b;
  const Shape& shorter = a.size() >= b.size() ? b : a;
  auto size = shape.end() - std::ssize(shorter);
  for (const int64_t other : shorter) {
    if (*size == 1) *size = other;
    if (*size++ != other && other != 1) {
      fail(op, "shapes {} and {} do not broadcast", to_string(a), to_string(b));
    }
  }
  return shape;
}

Tensor binary(Binary function, const Tensor& a, const Tensor& b) {
  const Shape shape = broadcast_shape("broadcast", a.shape(), b.shape());
  Tensor result = empty(shape, DType::Float32, result_order(shape, {a, b}));
  float* out = mutable_data(result);
  for_rows<float>(result, a, b, [&](auto x, auto x_step, auto y, auto y_step, auto at, auto n) {
    HWY_DYNAMIC_DISPATCH(binary_row)(function, x, x_step, y, y_step, out + at, n);
  });
  return result;
}

Tensor compare(Comparison relation, const Tensor& a, const Tensor& b) {
  const Shape shape = broadcast_shape("broadcast", a.shape(), b.shape());
  if (a.dtype() != DType::Float32 || b.dtype() != DType::Float32) {
    // Large labels are not all float32 numbers, but the sign of their difference is.
    const Tensor signs = empty(shape, DType::Float32, result_order(shape, {a, b}));
    float* out = mutable_data(signs);
    const auto row = [&](auto x, auto x_step, auto y, auto y_step, auto at, int64_t n) {
      for (int64_t i = 0; i < n; ++i) {
        const auto p = x[i * x_step];
        const auto q = y[i * y_step];
        out[at + i] = p < q ? -1.0F : p > q ? 1.0F : p == q ? 0.0F : NAN;
      }
    };
    if (a.dtype() == DType::Int64 && b.dtype() == DType::Int64) {
      for_rows<int64_t>(signs, a, b, row);
    } else {
      for_rows<double>(signs, cast(a, DType::Float64), cast(b, DType::Float64), row);
    }
    return compare(relation, signs, scalar(0));
  }
  Tensor result = empty(shape, DType::Bool, result_order(shape, {a, b}));
  auto* out = mutable_data<uint8_t>(result);
  for_rows<float>(result, a, b, [&](auto x, auto x_step, auto y, auto y_step, auto at, auto n) {
    HWY_DYNAMIC_DISPATCH(compare_row)(relation, x, x_step, y, y_step, out + at, n);
  });
  return result;
}

Tensor where(const Tensor& condition, const Tensor& a, const Tensor& b) {
  const Shape shape =
      broadcast_shape("where", condition.shape(), broadcast_shape("where", a.shape(), b.shape()));
  const Order order = result_order(shape, {a, b, condition});
  Tensor result = empty(shape, DType::Float32, order);
  const Tensor flags = condition.shape() == shape ? to_order(condition, order)
                                                  : broadcast_to(condition, shape, order);
  const auto* chosen = data<uint8_t>(flags);
  float* out = mutable_data(result);
  for_rows<float>(result, a, b, [&](auto x, auto x_step, auto y, auto y_step, auto at, auto n) {
    HWY_DYNAMIC_DISPATCH(where_row)(chosen + at, x, x_step, y, y_step, out + at, n);
  });
  return result;
}

}  // namespace stepgrad::detail::kernels
#endif
