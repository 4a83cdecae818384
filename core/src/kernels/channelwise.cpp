// With one input per output there is no sum over channels, so these kernels are bound by memory.
// They copy one image at a time into a padded scratch image, which spares all border cases, and
// keep the nine taps of a vector of channels in registers.
#include <algorithm>
#include <cstring>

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

// The windows of one row of the output, for n channels from c. Kernels go row by row, so that what
// they read several times is in the first-level cache.
template <bool kGrey>
struct Windows {
  HWY_INLINE Windows(const ConvGeometry& g, const float* padded, int64_t h, int64_t c,
                     int64_t lanes)
      : pixel(kGrey ? 1 : g.in_channels),
        row(g.padded().w * pixel),
        across(g.stride.w * pixel),
        corner(padded + h * g.stride.h * row + (kGrey ? 0 : c)),
        n(lanes) {}

  HWY_INLINE V operator[](int tap) const {
    const float* from = corner + tap / 3 * row + tap % 3 * pixel;
    return kGrey ? splat(*from) : load(from, n);
  }
  HWY_INLINE void next() { corner += across; }

  int64_t pixel;
  int64_t row;
  int64_t across;
  const float* corner;
  int64_t n;
};

template <bool kGrey>
void forward_as(const ConvGeometry g, const float* padded, const float* taps, float* y) {
  const int64_t channels = g.out_channels;
  const Pair output = g.output();
  for (int64_t h = 0; h < output.h; ++h, y += output.w * channels) {
    for_vectors(channels, [&](int64_t c, int64_t n) STEPGRAD_INLINE {
      V weights[kTaps];
      HWY_UNROLL(9)
      for (int tap = 0; tap < kTaps; ++tap) weights[tap] = load(taps + tap * channels + c, n);
      Windows<kGrey> window(g, padded, h, c, n);
      for (int64_t at = c; at < output.w * channels; at += channels, window.next()) {
        V sum = zero();
        HWY_UNROLL(9)
        for (int tap = 0; tap < kTaps; ++tap) sum = hn::MulAdd(window[tap], weights[tap], sum);
        fetch_ahead(y + at);
        store(sum, y + at, n);
      }
    });
  }
}

void forward_image(const ConvGeometry& g, const float* padded, const float* taps, float* y) {
  (g.in_channels == 1 ? forward_as<true> : forward_as<false>)(g, padded, taps, y);
}

template <bool kGrey>
void weight_gradient_as(const ConvGeometry g, const float* padded, const float* dy, float* taps) {
  const int64_t channels = g.out_channels;
  const Pair output = g.output();
  for (int64_t h = 0; h < output.h; ++h, dy += output.w * channels) {
    for_vectors(channels, [&](int64_t c, int64_t n) STEPGRAD_INLINE {
      V sums[kTaps];
      HWY_UNROLL(9)
      for (V& sum : sums) sum = zero();
      Windows<kGrey> window(g, padded, h, c, n);
      for (int64_t at = c; at < output.w * channels; at += channels, window.next()) {
        fetch_ahead(dy + at);
        const V grad = load(dy + at, n);
        HWY_UNROLL(9)
        for (int tap = 0; tap < kTaps; ++tap) sums[tap] = hn::MulAdd(window[tap], grad, sums[tap]);
      }
      HWY_UNROLL(9)
      for (int tap = 0; tap < kTaps; ++tap) accumulate(sums[tap], taps + tap * channels + c, n);
    });
  }
}

void weight_gradient_image(const ConvGeometry& g, const float* padded, const float* dy,
                           float* taps) {
  (g.in_channels == 1 ? weight_gradient_as<true> : weight_gradient_as<false>)(g, padded, dy, taps);
}

void add_channels(const float* from, int64_t pixels, int64_t channels, float* sums) {
  for (int64_t pixel = 0; pixel < pixels; ++pixel, from += channels) {
    V sum = zero();
    for_vectors(channels,
                [&](int64_t c, int64_t n) STEPGRAD_INLINE { sum = sum + load(from + c, n); });
    sums[pixel] = sum_of(sum);
  }
}

// Puts the pixels of one image of dy `stride` apart, the first at 2 - padding, if they fall inside.
void spread_image(const ConvGeometry g, const float* dy, float* spread) {
  const int64_t channels = g.out_channels;
  const Pair output = g.output();
  for (int64_t h = 0; h < output.h; ++h) {
    const int64_t down = h * g.stride.h + 2 - g.pad_begin.h;
    for (int64_t w = 0; w < output.w; ++w, dy += channels) {
      const int64_t across = w * g.stride.w + 2 - g.pad_begin.w;
      if (down < 0 || down >= g.input.h + 2 || across < 0 || across >= g.input.w + 2) continue;
      float* to = spread + (down * (g.input.w + 2) + across) * channels;
      for_vectors(channels, [&](int64_t c, int64_t n) STEPGRAD_INLINE {
        fetch_ahead(dy + c);
        store(load(dy + c, n), to + c, n);
      });
    }
  }
}

}  // namespace
}  // namespace stepgrad::detail::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace stepgrad::detail::kernels {

HWY_EXPORT(forward_image);
HWY_EXPORT(weight_gradient_image);
HWY_EXPORT(add_channels);
HWY_EXPORT(spread_image);

namespace channelwise {
namespace {

constexpr int64_t kMostLanes = 16;

int64_t input_size(const ConvGeometry& g) { return g.input.h * g.input.w * g.in_channels; }
int64_t output_size(const ConvGeometry& g) { return g.output().h * g.output().w * g.out_channels; }

// Calls use(index, padded image) for images [begin, end).
template <class Use>
void for_padded(const ConvGeometry& g, const Input& x, int64_t begin, int64_t end, const Use& use) {
  const int64_t row = g.input.w * g.in_channels;
  const int64_t size = g.padded().h * g.padded().w * g.in_channels;
  const Buffer scratch = allocate(size * sizeof(float));
  auto* padded = reinterpret_cast<float*>(scratch.get());
  const auto start_of = [&](int64_t h) {
    return padded + ((h + g.pad_begin.h) * g.padded().w + g.pad_begin.w) * g.in_channels;
  };
  for (int64_t h = 0; h <= g.input.h; ++h) {
    std::fill(h == 0 ? padded : start_of(h - 1) + row, h == g.input.h ? padded + size : start_of(h),
              0.0F);
  }
  for (int64_t image = begin; image < end; ++image) {
    for (int64_t h = 0; h < g.input.h; ++h) {
      const int64_t first = (image * g.input.h + h) * row;
      if (x.lattice) {
        dequantize(*x.lattice, x.elements + first, row, start_of(h));
      } else {
        std::memcpy(start_of(h), x.elements + first * sizeof(float), row * sizeof(float));
      }
    }
    use(image, padded);
  }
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

void forward(const ConvGeometry& g, int64_t images, const Input& x, const float* taps, float* y) {
  const auto run = [&](const ConvGeometry& part, const Input& from, float* to, int64_t begin,
                       int64_t end) {
    for_padded(part, from, begin, end, [&](int64_t image, const float* padded) {
      HWY_DYNAMIC_DISPATCH(forward_image)(part, padded, taps, to + image * output_size(part));
    });
  };
  if (images != 1) {
    return parallel_for(images, output_size(g),
                        [&](int64_t begin, int64_t end) { run(g, x, y, begin, end); });
  }
  // Threads share a single image by bands of rows, each a convolution of its own.
  const int64_t row = g.output().w * g.out_channels;
  const int64_t row_bytes = g.input.w * g.in_channels * (x.lattice ? 1 : 4);
  parallel_for(g.output().h, 4 * row, [&](int64_t begin, int64_t end) {
    const int64_t top = begin * g.stride.h - g.pad_begin.h;
    const int64_t height = (end - 1 - begin) * g.stride.h + 3;
    const int64_t first = std::clamp<int64_t>(top, 0, g.input.h);
    ConvGeometry band = g;
    band.input.h = std::clamp(top + height, first, g.input.h) - first;
    band.pad_begin.h = std::clamp<int64_t>(-top, 0, height);
    band.pad_end.h = height - band.input.h - band.pad_begin.h;
    run(band, {x.elements + first * row_bytes, x.lattice}, y + begin * row, 0, 1);
  });
}

// The depthwise convolution of dy, spread out by the stride, with the taps in reverse. The channels
// of a grey image's gradient are then added up.
void input_gradient(const ConvGeometry& g, int64_t images, const float* dy, const float* taps,
                    float* dx) {
  const int64_t channels = g.out_channels;
  const int64_t pixels = g.input.h * g.input.w;
  const bool grey = g.in_channels == 1;
  const ConvGeometry plain{channels, channels, channels, {g.input.h + 2, g.input.w + 2}, 3};
  std::vector<float> reversed(9 * channels);
  for (int tap = 0; tap < 9; ++tap) {
    std::copy_n(taps + tap * channels, channels, &reversed[(8 - tap) * channels]);
  }
  parallel_for(images, pixels * channels, [&](int64_t begin, int64_t end) {
    const Tensor scratch = empty({input_size(plain) + (grey ? output_size(plain) : 0)});
    float* spread = mutable_data(scratch);
    float* apart = spread + input_size(plain);
    std::fill(spread, apart, 0.0F);
    for (int64_t image = begin; image < end; ++image) {
      float* out = dx + image * input_size(g);
      HWY_DYNAMIC_DISPATCH(spread_image)(g, dy + image * output_size(g), spread);
      HWY_DYNAMIC_DISPATCH(forward_image)(plain, spread, reversed.data(), grey ? apart : out);
      if (grey) HWY_DYNAMIC_DISPATCH(add_channels)(apart, pixels, channels, out);
    }
  });
}

Tensor weight_gradient(const ConvGeometry& g, int64_t images, const Input& x, const float* dy) {
  const Partition partition(ceil_div(images, 8), 8 * output_size(g));
  const Tensor partial = zeros({partition.parts, 1, 3, 3, g.out_channels});
  float* sums = mutable_data(partial);
  partition.run([&](int64_t part, int64_t begin, int64_t end) {
    for_padded(g, x, 8 * begin, std::min(8 * end, images), [&](int64_t image, const float* padded) {
      HWY_DYNAMIC_DISPATCH(weight_gradient_image)
      (g, padded, dy + image * output_size(g), sums + part * 9 * g.out_channels);
    });
  });
  return permute(sum_to(partial, {1, 3, 3, g.out_channels}), {3, 0, 1, 2});
}

}  // namespace channelwise

}  // namespace stepgrad::detail::kernels
#endif
