#include "kernels/integer/winograd_transforms.hpp"

#include <algorithm>
#include <type_traits>

#include "core/parallel.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/integer/winograd_transforms.cpp"
#include <hwy/foreach_target.h>

#include "kernels/simd-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace stepgrad::detail::kernels::HWY_NAMESPACE {
namespace {

// Bytes wrap around on the way.
template <class T>
void transform_inputs_as(const T* staged, const RowsOfTiles band, T* to) {
  const int64_t channels = band.channels;
  with_widest<T>(channels, [&](auto d) STEPGRAD_INLINE {
    const int64_t lanes = hn::Lanes(d);
    const auto twice = [](auto v) STEPGRAD_INLINE { return v + v; };
    for (int64_t row = 0; row < band.rows; ++row, staged += 2 * channels) {
      for (int64_t tile = 0; tile < band.tiles; ++tile) {
        for (int64_t next = 0; next < channels; next += lanes) {
          const int64_t c = std::min(next, channels - lanes);
          const auto pixel = [&](int i) STEPGRAD_INLINE {
            return hn::LoadU(d, staged + i * channels + c);
          };
          const auto write = [&](int point, auto t) STEPGRAD_INLINE {
            const auto bias = hn::Set(d, static_cast<T>(kBelow.at(point) * band.top));
            hn::StoreU(t + bias, d, to + point * channels + c);
          };
          const auto d1 = pixel(1);
          const auto d2 = pixel(2);
          const auto d3 = pixel(3);
          const auto d4 = pixel(4);
          const auto even = d4 - d2;
          const auto odd = twice(d3 - d1);
          write(0, even + twice(twice(pixel(0) - d2)));
          write(1, d4 + d3 - twice(twice(d1 + d2)));
          write(2, d4 - d3 + twice(twice(d1 - d2)));
          write(3, even + odd);
          write(4, even - odd);
          write(5, pixel(5) - d3 - twice(odd));
        }
        staged += kOutputs * channels;
        to += kPoints * channels;
      }
    }
  });
}

void inputs_to_points(const std::byte* staged, const RowsOfTiles& band, std::byte* to) {
  if (band.words)
    return transform_inputs_as(reinterpret_cast<const int16_t*>(staged), band,
                               reinterpret_cast<int16_t*>(to));
  transform_inputs_as(reinterpret_cast<const uint8_t*>(staged), band,
                      reinterpret_cast<uint8_t*>(to));
}

template <class T>
void transform_weights_as(const T* levels, int64_t rows, int64_t channels, T* to) {
  const int64_t point = rows * channels;
  for (int64_t row = 0; row < rows; ++row, levels += 3 * channels, to += channels) {
#pragma omp simd
    for (int64_t c = 0; c < channels; ++c) {
      const T left = levels[c];
      const T middle = levels[channels + c];
      const T right = levels[2 * channels + c];
      to[c] = left;
      to[point + c] = static_cast<T>(left + middle + right);
      to[2 * point + c] = static_cast<T>(left - middle + right);
      to[3 * point + c] = static_cast<T>(left + 2 * middle + 4 * right);
      to[4 * point + c] = static_cast<T>(left - 2 * middle + 4 * right);
      to[5 * point + c] = right;
    }
  }
}

void weights_to_points(const Numbers& levels, int64_t rows, int64_t channels, void* to) {
  if (levels.dtype == DType::Int16)
    return transform_weights_as(static_cast<const int16_t*>(levels.data), rows, channels,
                                static_cast<int16_t*>(to));
  transform_weights_as(static_cast<const int8_t*>(levels.data), rows, channels,
                       static_cast<int8_t*>(to));
}

// A multiple of 3 times the inverse of 3 modulo 2^32 is its third, also if it has wrapped around.
// So only 8 y must fit.
template <class T>
void transform_sums_to(const PointSums from, T* to, int64_t stride) {
  const auto inverse_of_3 = hn::Set(Words(), 0xAAAAAAAB);
  const int64_t tiles = ceil_div(from.width, kOutputs);
  int64_t w = from.first % tiles * kOutputs;
  to += (from.first / tiles * from.width + w) * stride;
  for (int64_t tile = 0; tile < from.count; ++tile) {
    const int64_t outputs = std::min(kOutputs, from.width - w);
    for (int64_t c = 0; c < from.columns; c += kLanes) {
      const auto point = [&](int i) STEPGRAD_INLINE {
        return hn::LoadU(Words(), from.sums + i * from.point_stride + tile * from.columns + c);
      };
      const auto third = [&](W x) STEPGRAD_INLINE { return x * inverse_of_3; };
      const auto write = [&](int i, W multiple, int shift) STEPGRAD_INLINE {
        const auto sum = hn::ShiftRightSame(hn::BitCast(Ints(), multiple), shift);
        if (i >= outputs) return;
        if constexpr (std::is_same_v<T, float>)
          store(hn::ConvertTo(Floats(), sum), to + i * stride + c, kLanes);
        else
          store_shorts(hn::BitCast(Words(), sum), to + i * stride + c, kLanes);
      };
      const auto near_sum = point(1) + point(2);
      const auto near_difference = point(1) - point(2);
      const auto far_sum = point(3) + point(4);
      const auto far_difference = point(3) - point(4);
      const auto twice = [](W x) STEPGRAD_INLINE { return x + x; };
      write(0, third(far_sum - hn::ShiftLeft<2>(near_sum)) + twice(point(0)), 3);
      write(1, third(far_difference - twice(near_difference)), 2);
      write(2, third(far_sum - near_sum), 1);
      write(3, third(twice(far_difference) - near_difference) + twice(point(5)), 1);
    }
    to += outputs * stride;
    w = w + kOutputs < from.width ? w + kOutputs : 0;
  }
}

void points_to_sums(const PointSums& from, float* sums, const Shortcut& shortcut) {
  if (shortcut.sums) return transform_sums_to(from, shortcut.sums, shortcut.stride);
  transform_sums_to(from, sums, from.columns);
}

}  // namespace
}  // namespace stepgrad::detail::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace stepgrad::detail::kernels {

HWY_EXPORT(inputs_to_points);
HWY_EXPORT(weights_to_points);
HWY_EXPORT(points_to_sums);

void transform_inputs(const std::byte* staged, const RowsOfTiles& band, std::byte* to) {
  HWY_DYNAMIC_DISPATCH(inputs_to_points)(staged, band, to);
}

void transform_weights(const Numbers& levels, int64_t rows, int64_t channels, void* to) {
  HWY_DYNAMIC_DISPATCH(weights_to_points)(levels, rows, channels, to);
}

void transform_sums(const PointSums& from, float* sums, const Shortcut& shortcut) {
  HWY_DYNAMIC_DISPATCH(points_to_sums)(from, sums, shortcut);
}

}  // namespace stepgrad::detail::kernels
#endif
