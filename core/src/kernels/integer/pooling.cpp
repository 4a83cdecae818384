// Pooling on integer codes. Its loops are plain ones over the channels, which the compiler
// vectorizes for each instruction set. A signed code is first made unsigned by flipping its top
// bit.
#include "core/kernels/pooling.hpp"

#include <algorithm>
#include <array>

#include "core/kernels/layout.hpp"
#include "core/parallel.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/integer/pooling.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace stepgrad::detail::kernels::HWY_NAMESPACE {
namespace {

// One channels-last image.
void greatest_codes(const Windows& windows, int64_t width, int64_t channels, uint8_t flip,
                    const uint8_t* HWY_RESTRICT codes, uint8_t* HWY_RESTRICT best) {
  for (const Window& row : windows.rows) {
    for (const Window& column : windows.columns) {
      std::fill_n(best, channels, flip);
      for (int64_t h = row.begin; h < row.end; h += windows.row_step) {
        for (int64_t w = column.begin; w < column.end; w += windows.column_step) {
          const uint8_t* pixel = codes + (h * width + w) * channels;
#pragma omp simd
          for (int64_t c = 0; c < channels; ++c) {
            const uint8_t held = best[c] ^ flip;
            const uint8_t next = pixel[c] ^ flip;
            best[c] = (held > next ? held : next) ^ flip;
          }
        }
      }
      best += channels;
    }
  }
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

namespace {

// Calls pool(image, pooled) for each image of `codes`, both channels-last.
template <class Result, class F>
Tensor by_image(const Tensor& codes, const Windows& windows, DType dtype, const F& pool) {
  const Tensor images = to_channels_last(codes);
  Tensor pooled =
      empty({codes.size(0), codes.size(1), std::ssize(windows.rows), std::ssize(windows.columns)},
            dtype, innermost(1, 4));
  const int64_t in_size = extent(codes.shape(), 1, 4);
  const int64_t out_size = extent(pooled.shape(), 1, 4);
  const auto* in = data<uint8_t>(images);
  auto* out = mutable_data<Result>(pooled);
  parallel_for(codes.size(0), in_size, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) pool(in + i * in_size, out + i * out_size);
  });
  return pooled;
}

}  // namespace

Tensor max_pool_codes(const Tensor& codes, const Windows& windows) {
  const uint8_t flip = codes.dtype() == DType::UInt8 ? 0 : 128;
  return by_image<uint8_t>(codes, windows, codes.dtype(), [&](const uint8_t* image, uint8_t* best) {
    HWY_DYNAMIC_DISPATCH(greatest_codes)(windows, codes.size(3), codes.size(1), flip, image, best);
  });
}

Tensor average_codes(const Lattice& lattice, const Tensor& codes, const Windows& windows) {
  const int64_t channels = codes.size(1);
  const int64_t width = codes.size(3);
  return by_image<float>(codes, windows, DType::Float32, [&](const uint8_t* image, float* means) {
    for (const Window& row : windows.rows) {
      for (const Window& column : windows.columns) {
        HWY_DYNAMIC_DISPATCH(average_window)(lattice, row, column, width, channels, image, means);
        means += channels;
      }
    }
  });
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

// The averaged axes move together in memory, to where the outermost of them is; they mostly lie so
// already.
Tensor average_codes(const Lattice& lattice, const Tensor& codes, const std::vector<int>& axes) {
  const auto is_averaged = [&](int axis) { return std::ranges::count(axes, axis) > 0; };
  Order order = order_of(codes);
  const auto first = std::ranges::find_if(order, is_averaged);
  const auto last = std::stable_partition(first, order.end(), is_averaged);
  const auto elements = [&](Order::iterator begin, Order::iterator end) {
    int64_t count = 1;
    for (; begin != end; ++begin) count *= codes.size(*begin);
    return count;
  };
  const int64_t pixels = elements(first, last);
  const int64_t channels = elements(last, order.end());

  Shape shape = codes.shape();
  for (const int axis : axes) shape[axis] = 1;
  Tensor means = empty(shape, DType::Float32, order);
  const Tensor arranged = to_order(codes, order);
  const std::byte* in = bytes(arranged);
  float* out = mutable_data(means);
  parallel_for(elements(order.begin(), first), pixels * channels, [&](int64_t begin, int64_t end) {
    average_codes(lattice, in + begin * pixels * channels, end - begin, pixels, channels,
                  out + begin * channels);
  });
  return means;
}

}  // namespace stepgrad::detail::kernels
#endif
