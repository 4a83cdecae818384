#include "core/kernels/pooling.hpp"

#include <cmath>

#include "core/kernels/layout.hpp"
#include "core/parallel.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/pooling.cpp"
#include <hwy/foreach_target.h>

#include "kernels/simd-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace stepgrad::detail::kernels::HWY_NAMESPACE {
namespace {

HWY_INLINE V values_at(const float* x, int64_t n) { return load(x, n); }
HWY_INLINE V values_at(const uint8_t* codes, int64_t n) { return load_bytes(codes, n); }
HWY_INLINE V values_at(const int8_t* codes, int64_t n) {
  return load_bytes(reinterpret_cast<const uint8_t*>(codes), n, 128);
}

// One channels-last image. Without `dx` it writes the pooled values to `pooled`; with it, `pooled`
// is their gradient, which it spreads over `dx`.
template <class T>
void pool_as(Pooling pooling, const Windows& windows, int64_t width, int64_t channels, const T* x,
             float* pooled, float* dx) {
  for (const Window& row : windows.rows) {
    for (const Window& column : windows.columns) {
      const V divisor = splat(static_cast<float>(row.divisor * column.divisor));
      for_vectors(channels, [&](int64_t c, int64_t n) STEPGRAD_INLINE {
        const auto for_window = [&](const auto& visit) STEPGRAD_INLINE {
          for (int64_t h = row.begin; h < row.end; h += windows.row_step) {
            for (int64_t w = column.begin; w < column.end; w += windows.column_step) {
              visit((h * width + w) * channels + c);
            }
          }
        };
        if (pooling == Pooling::Average && dx) {
          const V share = load(pooled + c, n) / divisor;
          return for_window([&](int64_t at) STEPGRAD_INLINE { accumulate(share, dx + at, n); });
        }
        if (pooling == Pooling::Average) {
          V sum = zero();
          for_window([&](int64_t at) STEPGRAD_INLINE { sum = sum + values_at(x + at, n); });
          return store(sum / divisor, pooled + c, n);
        }
        V best = splat(-INFINITY);
        for_window([&](int64_t at) STEPGRAD_INLINE { best = larger(best, values_at(x + at, n)); });
        if (!dx) return store(best, pooled + c, n);
        V unclaimed = load(pooled + c, n);
        for_window([&](int64_t at) STEPGRAD_INLINE {
          const V value = values_at(x + at, n);
          const M wins = hn::Or(value == best, hn::IsNaN(value));
          accumulate(hn::IfThenElseZero(wins, unclaimed), dx + at, n);
          unclaimed = hn::IfThenZeroElse(wins, unclaimed);
        });
      });
      pooled += channels;
    }
  }
}

void pool_image(Pooling pooling, const Windows& windows, int64_t width, int64_t channels,
                DType dtype, const void* x, float* pooled, float* dx) {
  if (dtype == DType::UInt8)
    return pool_as(pooling, windows, width, channels, static_cast<const uint8_t*>(x), pooled, dx);
  if (dtype == DType::Int8)
    return pool_as(pooling, windows, width, channels, static_cast<const int8_t*>(x), pooled, dx);
  pool_as(pooling, windows, width, channels, static_cast<const float*>(x), pooled, dx);
}

}  // namespace
}  // namespace stepgrad::detail::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace stepgrad::detail::kernels {

HWY_EXPORT(pool_image);

Tensor pool(Pooling pooling, const Tensor& x, const Windows& windows) {
  const Tensor images = to_channels_last(x);
  Tensor pooled =
      empty({x.size(0), x.size(1), std::ssize(windows.rows), std::ssize(windows.columns)},
            DType::Float32, innermost(1, 4));
  const int64_t in_size = extent(x.shape(), 1, 4);
  const int64_t out_size = extent(pooled.shape(), 1, 4);
  const float* in = data(images);
  float* out = mutable_data(pooled);
  parallel_for(x.size(0), in_size, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      HWY_DYNAMIC_DISPATCH(pool_image)
      (pooling, windows, x.size(3), x.size(1), DType::Float32, in + i * in_size, out + i * out_size,
       nullptr);
    }
  });
  return pooled;
}

Tensor pool_gradient(Pooling pooling, const Shape& shape, const Tensor& x, const Windows& windows,
                     const Tensor& grad) {
  const Tensor images = x.defined() ? to_channels_last(x) : x;
  const Tensor upstream = to_channels_last(grad);
  Tensor result = empty(shape, DType::Float32, innermost(1, 4));
  const int64_t in_size = extent(shape, 1, 4);
  const int64_t out_size = extent(grad.shape(), 1, 4);
  const DType dtype = x.defined() ? x.dtype() : DType::Float32;
  const auto* in = data<std::byte>(images);
  auto* dy = const_cast<float*>(data(upstream));
  float* dx = mutable_data(result);
  parallel_for(shape[0], in_size, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      std::fill_n(dx + i * in_size, in_size, 0.0F);
      HWY_DYNAMIC_DISPATCH(pool_image)
      (pooling, windows, shape[3], shape[1], dtype,
       in ? in + i * in_size * size_of(dtype) : nullptr, dy + i * out_size, dx + i * in_size);
    }
  });
  return result;
}

}  // namespace stepgrad::detail::kernels
#endif
