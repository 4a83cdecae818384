#include "core/kernels/chain.hpp"
#include "kernels/tiles.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/moments.cpp"
#include <hwy/foreach_target.h>

#include "kernels/simd-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace stepgrad::detail::kernels::HWY_NAMESPACE {
namespace {

// Adds up x - pivot and its square for each channel. A pivot near the mean keeps the variance from
// vanishing in the difference of two large sums.
void moment_tiles(const float* source, const Tiles& tiles, int64_t begin, int64_t end,
                  const float* pivots, float* sums, float* squares) {
  for (int64_t index = begin; index < end; ++index) {
    const Tile tile = tiles[index];
    for_vectors(tile.channels, [&](int64_t c, int64_t n) STEPGRAD_INLINE {
      const V pivot = load(pivots + c, n);
      V sum = zero();
      V square = zero();
      for (int64_t pixel = 0; pixel < tile.pixels; ++pixel) {
        const float* from = source + tile.in + pixel * tile.channels + c;
        fetch_ahead(from);
        const V x = load(from, n) - pivot;
        sum = sum + x;
        square = hn::MulAdd(x, x, square);
      }
      accumulate(sum, sums + c, n);
      accumulate(square, squares + c, n);
    });
  }
}

}  // namespace
}  // namespace stepgrad::detail::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace stepgrad::detail::kernels {

HWY_EXPORT(moment_tiles);

Moments channel_moments(const float* source, int64_t pixels, int64_t channels) {
  // The pivot is the mean of a few pixels from all over the batch.
  const int64_t samples = std::min<int64_t>(pixels, 7);
  std::vector<float> pivots(channels);
  for (int64_t i = 0; i < samples; ++i) {
    const float* pixel = source + (2 * i + 1) * pixels / (2 * samples) * channels;
    for (int64_t c = 0; c < channels; ++c) pivots[c] += (pixel[c] - pivots[c]) / (i + 1.0F);
  }

  const Tiles tiles({Epilogue(), pixels, channels}, true);
  const Partition partition(tiles.count(), tiles.cost());
  const int64_t stride = ceil_div(2 * channels, 16) * 16;
  const Tensor partial = zeros({partition.parts, stride});
  float* sums = mutable_data(partial);
  partition.run([&](int64_t part, int64_t begin, int64_t end) {
    float* own = sums + part * stride;
    HWY_DYNAMIC_DISPATCH(moment_tiles)
    (source, tiles, begin, end, pivots.data(), own, own + channels);
  });

  Moments moments{std::vector<double>(channels), std::vector<double>(channels)};
  for (int64_t part = 0; part < partition.parts; ++part, sums += stride) {
    for (int64_t c = 0; c < channels; ++c) {
      moments.mean[c] += sums[c];
      moments.variance[c] += sums[channels + c];
    }
  }
  for (int64_t c = 0; c < channels; ++c) {
    const double mean = moments.mean[c] / static_cast<double>(pixels);
    moments.mean[c] = mean + pivots[c];
    moments.variance[c] =
        std::max(moments.variance[c] / static_cast<double>(pixels) - mean * mean, 0.0);
  }
  return moments;
}

}  // namespace stepgrad::detail::kernels
#endif
