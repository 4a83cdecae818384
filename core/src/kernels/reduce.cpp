#include "core/kernels/reduce.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "core/kernels/layout.hpp"
#include "core/parallel.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/reduce.cpp"
#include <hwy/foreach_target.h>

#include "kernels/simd-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace stepgrad::detail::kernels::HWY_NAMESPACE {
namespace {

HWY_INLINE V combine(Reduction reduction, V a, V b) {
  return reduction == Reduction::Sum   ? a + b
         : reduction == Reduction::Max ? larger(a, b)
                                       : smaller(a, b);
}

HWY_INLINE V identity(Reduction reduction) {
  return splat(reduction == Reduction::Sum   ? 0
               : reduction == Reduction::Max ? -INFINITY
                                             : INFINITY);
}

// [rows, length] to [rows].
void reduce_rows(Reduction reduction, const float* in, int64_t rows, int64_t length, float* out) {
  for (int64_t row = 0; row < rows; ++row, in += length) {
    V total = identity(reduction);
    for_vectors(length, [&](int64_t i, int64_t n) STEPGRAD_INLINE {
      total = hn::IfThenElse(first_lanes(n), combine(reduction, total, load(in + i, n)), total);
    });
    if (reduction == Reduction::Sum || !hn::AllFalse(Floats(), hn::IsNaN(total))) {
      out[row] = sum_of(total);
    } else {
      out[row] = hn::GetLane(reduction == Reduction::Max ? hn::MaxOfLanes(Floats(), total)
                                                         : hn::MinOfLanes(Floats(), total));
    }
  }
}

// [length, inner] to [inner].
void reduce_columns(Reduction reduction, const float* in, int64_t length, int64_t inner,
                    float* out) {
  for_vectors(inner, [&](int64_t c, int64_t n) STEPGRAD_INLINE {
    V total = identity(reduction);
    for (int64_t i = 0; i < length; ++i)
      total = combine(reduction, total, load(in + i * inner + c, n));
    store(total, out + c, n);
  });
}

}  // namespace
}  // namespace stepgrad::detail::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace stepgrad::detail::kernels {

HWY_EXPORT(reduce_rows);
HWY_EXPORT(reduce_columns);

namespace {

// [outer, length, inner] to [outer, inner]. A long axis is reduced in blocks and then over the
// blocks, which bounds the rounding error and gives every thread work.
void reduce_middle(Reduction reduction, const float* in, int64_t outer, int64_t length,
                   int64_t inner, float* out) {
  const int64_t block = inner == 1 ? 2048 : 128;
  const int64_t blocks = std::max<int64_t>(1, ceil_div(length, block));
  const Tensor partial = blocks > 1 ? empty({outer, blocks, inner}) : Tensor();
  float* to = blocks > 1 ? mutable_data(partial) : out;
  parallel_for(outer * blocks, std::min(length, block) * inner, [&](int64_t begin, int64_t end) {
    if (inner == 1 && blocks == 1) {
      return HWY_DYNAMIC_DISPATCH(reduce_rows)(reduction, in + begin * length, end - begin, length,
                                               to + begin);
    }
    for (int64_t i = begin; i < end; ++i) {
      const int64_t start = i % blocks * block;
      const int64_t size = std::min(block, length - start);
      const float* from = in + (i / blocks * length + start) * inner;
      inner == 1
          ? HWY_DYNAMIC_DISPATCH(reduce_rows)(reduction, from, 1, size, to + i)
          : HWY_DYNAMIC_DISPATCH(reduce_columns)(reduction, from, size, inner, to + i * inner);
    }
  });
  if (blocks > 1) reduce_middle(reduction, to, outer, blocks, inner, out);
}

}  // namespace

// Each pass takes the innermost stretch of reduced axes that are neighbours in memory.
Tensor reduce(Reduction reduction, const Tensor& x, const std::vector<int>& axes) {
  const Order order = order_of(x);
  Shape shape = x.shape();
  int64_t outer = 1;
  int64_t length = 1;
  int64_t inner = 1;
  for (auto axis = order.rbegin(); axis != order.rend(); ++axis) {
    if (outer == 1 && std::ranges::count(axes, *axis) > 0) {
      length *= std::exchange(shape[*axis], 1);
    } else {
      (length == 1 ? inner : outer) *= shape[*axis];
    }
  }
  if (shape == x.shape()) return snapshot(x);
  const Tensor result = empty(shape, DType::Float32, order);
  reduce_middle(reduction, data(x), outer, length, inner, mutable_data(result));
  return reduce(reduction, result, axes);
}

Tensor sum_to(const Tensor& x, const Shape& shape) {
  if (x.shape() == shape) return x;
  const int added = x.rank() - static_cast<int>(shape.size());
  std::vector<int> axes;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (axis < added || shape[axis - added] == 1) axes.push_back(axis);
  }
  return reshape(reduce(Reduction::Sum, x, axes), shape);
}

Tensor argmax(const Tensor& x, int axis) {
  const Order order = innermost(axis, x.rank());
  const Tensor rows = to_order(x, order);
  const Tensor maxima = reduce(Reduction::Max, rows, {axis});
  Tensor result = empty(maxima.shape(), DType::Int64, order);
  const int64_t length = x.size(axis);
  const float* in = data(rows);
  const float* maximum = data(maxima);
  auto* out = mutable_data<int64_t>(result);
  parallel_for(result.numel(), length, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      const std::span row(in + i * length, length);
      const auto is_maximum = [&](float v) { return v == maximum[i] || std::isnan(v); };
      out[i] = std::ranges::find_if(row, is_maximum) - row.begin();
    }
  });
  return result;
}

}  // namespace stepgrad::detail::kernels
#endif
