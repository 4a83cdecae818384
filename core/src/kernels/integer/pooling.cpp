// Pooling on integer codes. The average's loops are plain ones over the channels, which the
// compiler vectorizes for each instruction set. A signed code is first made unsigned by flipping
// its top bit.
#include "core/kernels/pooling.hpp"

#include <algorithm>
#include <array>

#include "core/kernels/layout.hpp"
#include "core/parallel.hpp"
#include "kernels/slabs.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/integer/pooling.cpp"
#include <hwy/foreach_target.h>

#include "kernels/simd-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace stepgrad::detail::kernels::HWY_NAMESPACE {
namespace {

// One row of the result of a channels-last image.
void greatest_codes(const Windows& windows, const Window& row, int64_t width, int64_t channels,
                    uint8_t flip, const uint8_t* codes, uint8_t* greatest) {
  with_widest<uint8_t>(channels, [&](auto d) STEPGRAD_INLINE {
    const int64_t lanes = hn::Lanes(d);
    const auto flips = hn::Set(d, flip);
    for (const Window& column : windows.columns) {
      for (int64_t next = 0; next < channels; next += lanes) {
        const int64_t c = std::min(next, channels - lanes);
        auto best = hn::Zero(d);
        for (int64_t h = row.begin; h < row.end; h += windows.row_step) {
          for (int64_t w = column.begin; w < column.end; w += windows.column_step)
            best =
                hn::Max(best, hn::Xor(hn::LoadU(d, codes + (h * width + w) * channels + c), flips));
        }
        hn::StoreU(hn::Xor(best, flips), d, greatest + c);
      }
      greatest += channels;
    }
  });
}

template <class Total>
void average_as(const Lattice& lattice, const Window& row, const Window& column, int64_t width,
                int64_t channels, const uint8_t* codes, float* means) {
  constexpr int64_t kBlock = 512;
  const uint8_t flip = lattice.encoding == Encoding::Unsigned ? 0 : 128;
  const int64_t length = column.end - column.begin;
  const auto zeros = static_cast<Total>((row.end - row.begin) * length *
                                        (static_cast<int>(lattice.zero_point) + flip));
  const auto count = static_cast<float>(row.divisor * column.divisor);
  const float step = lattice.step;
  std::array<Total, kBlock> totals;
  for (int64_t first = 0; first < channels; first += kBlock) {
    const int64_t block = std::min(kBlock, channels - first);
    std::fill_n(totals.begin(), block, -zeros);
    for (int64_t h = row.begin; h < row.end; ++h) {
      const uint8_t* run = codes + (h * width + column.begin) * channels + first;
      if (channels == 1) {
        Total total = 0;
#pragma omp simd reduction(+ : total)
        for (int64_t w = 0; w < length; ++w) total += run[w] ^ flip;
        totals[0] += total;
        continue;
      }
      for (int64_t w = 0; w < length; ++w) {
#pragma omp simd
        for (int64_t c = 0; c < block; ++c) totals[c] += run[w * channels + c] ^ flip;
      }
    }
#pragma omp simd
    for (int64_t c = 0; c < block; ++c)
      means[first + c] = average_of(static_cast<float>(totals[c]), count, step);
  }
}

// One window of a channels-last image.
void average_window(const Lattice& lattice, const Window& row, const Window& column, int64_t width,
                    int64_t channels, const uint8_t* codes, float* means) {
  const bool is_small = (row.end - row.begin) * (column.end - column.begin) <= INT32_MAX / 255;
  (is_small ? average_as<int32_t> : average_as<int64_t>)(lattice, row, column, width, channels,
                                                         codes, means);
}

}  // namespace
}  // namespace stepgrad::detail::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace stepgrad::detail::kernels {

HWY_EXPORT(greatest_codes);
HWY_EXPORT(average_window);

void max_pool_codes(const Shape& shape, const Numbers& codes, const Windows& windows,
                    std::byte* greatest) {
  const uint8_t flip = codes.dtype == DType::UInt8 ? 0 : 128;
  const int64_t rows = std::ssize(windows.rows);
  const int64_t in_size = extent(shape, 1, 4);
  const int64_t row_size = std::ssize(windows.columns) * shape[1];
  parallel_for(shape[0] * rows, in_size / rows / 4, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      HWY_DYNAMIC_DISPATCH(greatest_codes)
      (windows, windows.rows[row % rows], shape[3], shape[1], flip,
       static_cast<const uint8_t*>(codes.data) + row / rows * in_size,
       reinterpret_cast<uint8_t*>(greatest) + row * row_size);
    }
  });
}

Tensor average_codes(const Lattice& lattice, const Tensor& codes, const Windows& windows) {
  const Tensor images = to_channels_last(codes);
  const int64_t channels = codes.size(1);
  Tensor pooled =
      empty({codes.size(0), channels, std::ssize(windows.rows), std::ssize(windows.columns)},
            DType::Float32, innermost(1, 4));
  const int64_t in_size = extent(codes.shape(), 1, 4);
  const int64_t out_size = extent(pooled.shape(), 1, 4);
  const auto* in = data<uint8_t>(images);
  float* out = mutable_data(pooled);
  parallel_for(codes.size(0), in_size, [&](int64_t begin, int64_t end) {
    float* means = out + begin * out_size;
    for (int64_t i = begin; i < end; ++i) {
      for (const Window& row : windows.rows) {
        for (const Window& column : windows.columns) {
          HWY_DYNAMIC_DISPATCH(average_window)
          (lattice, row, column, codes.size(3), channels, in + i * in_size, means);
          means += channels;
        }
      }
    }
  });
  return pooled;
}

void average_codes(const Lattice& lattice, const std::byte* codes, int64_t images, int64_t pixels,
                   int64_t channels, float* means) {
  const auto* in = reinterpret_cast<const uint8_t*>(codes);
  for (int64_t i = 0; i < images; ++i) {
    HWY_DYNAMIC_DISPATCH(average_window)
    (lattice, {0, 1, 1}, {0, pixels, pixels}, pixels, channels, in + i * pixels * channels,
     means + i * channels);
  }
}

// Totals are exact, so the averaged axes may keep the order that they have in memory.
Tensor average_codes(const Lattice& lattice, const Tensor& codes, const std::vector<int>& axes) {
  Order averaged = order_of(codes);
  std::erase_if(averaged, [&](int axis) { return std::ranges::count(axes, axis) == 0; });
  const ReducedAxes laid(codes, averaged);
  const int64_t pixels = laid.length;
  const int64_t channels = laid.inner;
  Tensor means = empty(laid.result_shape, DType::Float32, laid.order);
  const Tensor arranged = to_order(codes, laid.order);
  const std::byte* in = bytes(arranged);
  float* out = mutable_data(means);
  parallel_for(laid.outer, pixels * channels, [&](int64_t begin, int64_t end) {
    average_codes(lattice, in + begin * pixels * channels, end - begin, pixels, channels,
                  out + begin * channels);
  });
  return means;
}

}  // namespace stepgrad::detail::kernels
#endif
