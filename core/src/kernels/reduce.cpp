#include "core/kernels/reduce.hpp"

#include <algorithm>
#include <cmath>

#include "core/kernels/layout.hpp"
#include "core/parallel.hpp"
#include "kernels/slabs.hpp"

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

// Combines `count` floats of `more` into `totals`.
HWY_INLINE void fold(Reduction reduction, const float* more, int64_t count, float* totals) {
  for_vectors(count, [&](int64_t i, int64_t n) STEPGRAD_INLINE {
    store(combine(reduction, load(totals + i, n), load(more + i, n)), totals + i, n);
  });
}

// [length, inner] to [inner]. Term t joins strand t % 16, and then the upper half of the strands
// joins the lower until one is left. `strands` has room for [min(length, 16), inner].
void reduce_block(Reduction reduction, const float* in, int64_t length, int64_t inner,
                  float* strands, float* out) {
  int64_t count = std::clamp<int64_t>(length, 1, kStrands);
  for_vectors(count * inner, [&](int64_t i, int64_t n)
                                 STEPGRAD_INLINE { store(identity(reduction), strands + i, n); });
  for (int64_t first = 0; first < length; first += kStrands)
    fold(reduction, in + first * inner, std::min(kStrands, length - first) * inner, strands);
  for (int64_t half = kStrands / 2; half > 0; half /= 2) {
    if (count > half) fold(reduction, strands + half * inner, (count - half) * inner, strands);
    count = std::min(count, half);
  }
  std::copy_n(strands, inner, out);
}

}  // namespace
}  // namespace stepgrad::detail::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace stepgrad::detail::kernels {

HWY_EXPORT(reduce_block);

namespace {

// [outer, length, inner] to [outer, inner]. A long axis is reduced in blocks and then over the
// blocks, which bounds the rounding error and gives every thread work.
void reduce_middle(Reduction reduction, const float* in, int64_t outer, int64_t length,
                   int64_t inner, float* out) {
  constexpr int64_t kBlock = 1024;
  const int64_t blocks = std::max<int64_t>(1, ceil_div(length, kBlock));
  const Tensor partial = blocks > 1 ? empty({outer, blocks, inner}) : Tensor();
  float* to = blocks > 1 ? mutable_data(partial) : out;
  const int64_t cost = (std::min(length, kBlock) + kStrands) * inner;
  parallel_for(outer * blocks, cost, [&](int64_t begin, int64_t end) {
    const Tensor room = empty({std::clamp<int64_t>(length, 1, kStrands), inner});
    float* strands = mutable_data(room);
    for (int64_t i = begin; i < end; ++i) {
      const int64_t start = i % blocks * kBlock;
      HWY_DYNAMIC_DISPATCH(reduce_block)
      (reduction, in + (i / blocks * length + start) * inner, std::min(kBlock, length - start),
       inner, strands, to + i * inner);
    }
  });
  if (blocks > 1) reduce_middle(reduction, to, outer, blocks, inner, out);
}

}  // namespace

// The reduced axes must lie in their own order, as they do in an image of either layout.
Tensor reduce(Reduction reduction, const Tensor& x, const std::vector<int>& axes) {
  Order reduced = axes;
  std::erase_if(reduced, [&](int axis) { return x.size(axis) == 1; });
  if (reduced.empty()) return snapshot(x);
  std::ranges::sort(reduced);
  const ReducedAxes laid(x, reduced);
  Tensor result = empty(laid.result_shape, DType::Float32, laid.order);
  reduce_middle(reduction, data(to_order(x, laid.order)), laid.outer, laid.length, laid.inner,
                mutable_data(result));
  return result;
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
