#include "core/kernels/interpolate.hpp"

#include "core/parallel.hpp"
#include "kernels/slabs.hpp"

namespace stepgrad::detail::kernels {

Tensor interpolate(const Tensor& x, int axis, std::span<const Between> places) {
  const int64_t count = std::ssize(places);
  const int64_t size = x.size(axis);
  Tensor result = empty(resized(x.shape(), axis, count), DType::Float32, order_of(x));
  const Slabs slabs(x, axis);
  const int64_t inner = slabs.inner;
  const float* in = data(x);
  float* out = mutable_data(result);
  parallel_for(slabs.outer, count * inner, [&](int64_t begin, int64_t end) {
    float* to = out + begin * count * inner;
    for (int64_t outer = begin; outer < end; ++outer) {
      for (const Between& place : places) {
        const float* low = in + (outer * size + place.low) * inner;
        const float* high = in + (outer * size + place.high) * inner;
        const float share = place.share;
#pragma omp simd
        for (int64_t j = 0; j < inner; ++j) to[j] = low[j] * (1 - share) + high[j] * share;
        to += inner;
      }
    }
  });
  return result;
}

Tensor interpolate_gradient(const Tensor& grad, int axis, std::span<const Between> places,
                            int64_t size) {
  const int64_t count = std::ssize(places);
  Tensor sums = empty(resized(grad.shape(), axis, size), DType::Float32, order_of(grad));
  const Slabs slabs(grad, axis);
  const int64_t inner = slabs.inner;
  const float* in = data(grad);
  float* out = mutable_data(sums);
  parallel_for(slabs.outer, count * inner, [&](int64_t begin, int64_t end) {
    const float* from = in + begin * count * inner;
    for (int64_t outer = begin; outer < end; ++outer) {
      std::fill_n(out + outer * size * inner, size * inner, 0.0F);
      for (const Between& place : places) {
        // These may be one and the same, which no lane of a vector minds.
        float* low = out + (outer * size + place.low) * inner;
        float* high = out + (outer * size + place.high) * inner;
        const float share = place.share;
#pragma omp simd
        for (int64_t j = 0; j < inner; ++j) {
          low[j] += from[j] * (1 - share);
          high[j] += from[j] * share;
        }
        from += inner;
      }
    }
  });
  return sums;
}

}  // namespace stepgrad::detail::kernels
