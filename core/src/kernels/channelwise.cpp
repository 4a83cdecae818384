// With one input per output there is no sum over channels, so these kernels are bound by memory.
// They copy one image at a time into a padded scratch image, which spares all border cases, and
// keep the nine taps of a vector of channels in registers.
#include <algorithm>

#include "core/kernels/layout.hpp"
#include "core/kernels/reduce.hpp"
#include "core/parallel.hpp"
#include "kernels/special_conv.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/channelwise.cpp"
#include <hwy/foreach_target.h>

#include "kernels/simd-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace stepgrad::detail::kernels::HWY_NAMESPACE {
namespace {

constexpr int kTaps = 9;

// Calls visit(pixel in the output, offsets of its nine taps in a padded image of `depth` channels).
template <class F>
HWY_INLINE void for_windows(const ConvGeometry& g, int64_t depth, const F& visit) {
  const Pair output = g.output();
  const int64_t row = g.padded().w * depth;
  const int64_t across = g.stride.w * depth;
  for (int64_t h = 0; h < output.h; ++h) {
    int64_t corner = h * g.stride.h * row;
    for (int64_t w = 0; w < output.w; ++w, corner += across) {
      visit(h * output.w + w,
            [=](int tap) STEPGRAD_INLINE { return corner + tap / 3 * row + tap % 3 * depth; });
    }
  }
}

template <bool kGrey>
HWY_INLINE V input_at(const float* image, int64_t at, int64_t n) {
  return kGrey ? splat(image[at]) : load(image + at, n);
}

template <bool kGrey>
void forward_as(const ConvGeometry& g, const float* padded, const float* taps, float* y) {
  const int64_t channels = g.out_channels;
  for_vectors(channels, [&](int64_t c, int64_t n) STEPGRAD_INLINE {
    V weights[kTaps];
    HWY_UNROLL(9)
    for (int tap = 0; tap < kTaps; ++tap) weights[tap] = load(taps + tap * channels + c, n);
    const float* image = kGrey ? padded : padded + c;
    for_windows(g, kGrey ? 1 : channels, [&](int64_t pixel, const auto& offset) STEPGRAD_INLINE {
      V sum = zero();
      HWY_UNROLL(9)
      for (int tap = 0; tap < kTaps; ++tap)
        sum = hn::MulAdd(input_at<kGrey>(image, offset(tap), n), weights[tap], sum);
      store(sum, y + pixel * channels + c, n);
    });
  });
}

void forward_image(const ConvGeometry& g, const float* padded, const float* taps, float* y) {
  (g.in_channels == 1 ? forward_as<true> : forward_as<false>)(g, padded, taps, y);
}

template <bool kGrey>
void weight_gradient_as(const ConvGeometry& g, const float* padded, const float* dy, float* taps) {
  const int64_t channels = g.out_channels;
  for_vectors(channels, [&](int64_t c, int64_t n) STEPGRAD_INLINE {
    V sums[kTaps];
    HWY_UNROLL(9)
    for (V& sum : sums) sum = zero();
    const float* image = kGrey ? padded : padded + c;
    for_windows(g, kGrey ? 1 : channels, [&](int64_t pixel, const auto& offset) STEPGRAD_INLINE {
      const V grad = load(dy + pixel * channels + c, n);
      HWY_UNROLL(9)
      for (int tap = 0; tap < kTaps; ++tap)
        sums[tap] = hn::MulAdd(input_at<kGrey>(image, offset(tap), n), grad, sums[tap]);
    });
    HWY_UNROLL(9)
    for (int tap = 0; tap < kTaps; ++tap) accumulate(sums[tap], taps + tap * channels + c, n);
  });
}

void weight_gradient_image(const ConvGeometry& g, const float* padded, const float* dy,
                           float* taps) {
  (g.in_channels == 1 ? weight_gradient_as<true> : weight_gradient_as<false>)(g, padded, dy, taps);
}

// Spreads each gradient over its window. For a grey image, the scratch holds a vector per pixel,
// whose lanes are added up only at the end.
void input_gradient_image(const ConvGeometry& g, const float* dy, const float* taps, float* padded,
                          float* dx) {
  const int64_t channels = g.out_channels;
  const bool grey = g.in_channels == 1;
  const int64_t depth = grey ? kLanes : channels;
  std::fill_n(padded, g.padded().h * g.padded().w * depth, 0.0F);
  for_vectors(channels, [&](int64_t c, int64_t n) STEPGRAD_INLINE {
    V weights[kTaps];
    HWY_UNROLL(9)
    for (int tap = 0; tap < kTaps; ++tap) weights[tap] = load(taps + tap * channels + c, n);
    float* image = grey ? padded : padded + c;
    for_windows(g, depth, [&](int64_t pixel, const auto& offset) STEPGRAD_INLINE {
      const V grad = load(dy + pixel * channels + c, n);
      HWY_UNROLL(9)
      for (int tap = 0; tap < kTaps; ++tap) {
        store(hn::MulAdd(grad, weights[tap], load(image + offset(tap), n)), image + offset(tap), n);
      }
    });
  });
  for (int64_t h = 0; h < g.input.h; ++h, dx += g.input.w * g.in_channels) {
    const float* row = padded + ((h + g.pad_begin.h) * g.padded().w + g.pad_begin.w) * depth;
    if (!grey) std::copy_n(row, g.input.w * channels, dx);
    for (int64_t w = 0; grey && w < g.input.w; ++w) dx[w] = sum_of(load(row + w * kLanes, kLanes));
  }
}

void levels_of_row(const uint8_t* codes, int sign_bit, float zero_point, int64_t count,
                   float* out) {
  for_vectors(count, [&](int64_t i, int64_t n) STEPGRAD_INLINE {
    store(load_bytes(codes + i, n, sign_bit) - splat(zero_point), out + i, n);
  });
}

}  // namespace
}  // namespace stepgrad::detail::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace stepgrad::detail::kernels {

HWY_EXPORT(forward_image);
HWY_EXPORT(weight_gradient_image);
HWY_EXPORT(input_gradient_image);
HWY_EXPORT(levels_of_row);

namespace channelwise {
namespace {

constexpr int64_t kMostLanes = 16;

int64_t input_size(const ConvGeometry& g) { return g.input.h * g.input.w * g.in_channels; }
int64_t output_size(const ConvGeometry& g) { return g.output().h * g.output().w * g.out_channels; }

// Calls use(index, padded image) for images [begin, end); read(first element, count, to) fills a
// row.
template <class Read, class Use>
void for_padded(const ConvGeometry& g, int64_t begin, int64_t end, const Read& read,
                const Use& use) {
  const int64_t row = g.input.w * g.in_channels;
  const int64_t size = g.padded().h * g.padded().w * g.in_channels;
  const Buffer scratch = allocate(size * sizeof(float));
  auto* padded = reinterpret_cast<float*>(scratch.get());
  std::fill_n(padded, size, 0.0F);
  for (int64_t image = begin; image < end; ++image) {
    for (int64_t h = 0; h < g.input.h; ++h) {
      read((image * g.input.h + h) * row, row,
           padded + ((h + g.pad_begin.h) * g.padded().w + g.pad_begin.w) * g.in_channels);
    }
    use(image, padded);
  }
}

auto copying(const float* x) {
  return [x](int64_t first, int64_t count, float* to) { std::copy_n(x + first, count, to); };
}

template <class Read>
void forward_from(const ConvGeometry& g, int64_t images, const Read& read, const float* taps,
                  float* y) {
  parallel_for(images, output_size(g), [&](int64_t begin, int64_t end) {
    for_padded(g, begin, end, read, [&](int64_t image, const float* padded) {
      HWY_DYNAMIC_DISPATCH(forward_image)(g, padded, taps, y + image * output_size(g));
    });
  });
}

}  // namespace

bool suits(const ConvGeometry& g) {
  // The scratch image must stay in the second-level cache, and a vector of channels mostly full.
  constexpr int64_t kMostScratch = int64_t{1} << 17;
  const bool depthwise = g.groups == g.in_channels && g.groups == g.out_channels;
  return g.kernel == Pair(3) && g.dilation == Pair(1) && (depthwise || g.in_channels == 1) &&
         g.out_channels >= 8 &&
         g.padded().h * g.padded().w * std::max<int64_t>(g.in_channels, kMostLanes) <= kMostScratch;
}

Tensor taps_of(const Tensor& weight) {
  return snapshot(to_order(cast(weight, DType::Float32), innermost(0, 4)));
}

void forward(const ConvGeometry& geometry, int64_t images, const float* x, const float* taps,
             float* y) {
  forward_from(geometry, images, copying(x), taps, y);
}

void forward(const ConvGeometry& geometry, int64_t images, const std::byte* codes, bool is_signed,
             int zero_point, const float* taps, float* y) {
  const auto read = [&](int64_t first, int64_t count, float* to) {
    HWY_DYNAMIC_DISPATCH(levels_of_row)
    (reinterpret_cast<const uint8_t*>(codes) + first, is_signed ? 128 : 0,
     static_cast<float>(zero_point), count, to);
  };
  forward_from(geometry, images, read, taps, y);
}

void input_gradient(const ConvGeometry& g, int64_t images, const float* dy, const float* taps,
                    float* dx) {
  const int64_t size = g.padded().h * g.padded().w * std::max<int64_t>(g.in_channels, kMostLanes);
  parallel_for(images, output_size(g), [&](int64_t begin, int64_t end) {
    const Buffer scratch = allocate(size * sizeof(float));
    for (int64_t image = begin; image < end; ++image) {
      HWY_DYNAMIC_DISPATCH(input_gradient_image)
      (g, dy + image * output_size(g), taps, reinterpret_cast<float*>(scratch.get()),
       dx + image * input_size(g));
    }
  });
}

Tensor weight_gradient(const ConvGeometry& g, int64_t images, const float* x, const float* dy) {
  const Partition partition(ceil_div(images, 8), 8 * output_size(g));
  const Tensor partial = zeros({partition.parts, 1, 3, 3, g.out_channels});
  float* sums = mutable_data(partial);
  partition.run([&](int64_t part, int64_t begin, int64_t end) {
    for_padded(g, 8 * begin, std::min(8 * end, images), copying(x),
               [&](int64_t image, const float* padded) {
                 HWY_DYNAMIC_DISPATCH(weight_gradient_image)
                 (g, padded, dy + image * output_size(g), sums + part * 9 * g.out_channels);
               });
  });
  return permute(sum_to(partial, {1, 3, 3, g.out_channels}), {3, 0, 1, 2});
}

}  // namespace channelwise

}  // namespace stepgrad::detail::kernels
#endif
