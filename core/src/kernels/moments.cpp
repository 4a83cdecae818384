#include "core/kernels/chain.hpp"
#include "kernels/part_sums.hpp"
#include "kernels/tiles.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/moments.cpp"
#include <hwy/foreach_target.h>

#include "kernels/numbers-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace stepgrad::detail::kernels::HWY_NAMESPACE {
namespace {

// The mean of a few pixels from all over the batch.
void find_pivots(const Numbers& source, int64_t pixels, int64_t channels, float* pivots) {
  const int64_t samples = std::min<int64_t>(pixels, 7);
  const Reader read(source, 0);
  for (int64_t i = 0; i < samples; ++i) {
    const int64_t pixel = (2 * i + 1) * pixels / (2 * samples);
    for_vectors(channels, [&](int64_t c, int64_t n) STEPGRAD_INLINE {
      const V away = read(pixel * channels + c, n) - load(pivots + c, n);
      accumulate(away / splat(static_cast<float>(i + 1)), pivots + c, n);
    });
  }
}

// Adds up x - pivot and its square for each channel. A pivot near the mean keeps the variance from
// vanishing in the difference of two large sums.
void moment_tiles(const Numbers& source, const Tiles& tiles, int64_t begin, int64_t end,
                  const float* pivots, float* sums, float* squares) {
  for (int64_t index = begin; index < end; ++index) {
    const Tile tile = tiles[index];
    const Reader read(source, tile.ahead);
    for_vectors_of<DType::Int16>(read.dtype(), tile.channels,
                                 [&](int64_t c, int64_t n) STEPGRAD_INLINE {
                                   const V pivot = load(pivots + c, n);
                                   V sum = zero();
                                   V square = zero();
                                   for (int64_t pixel = 0; pixel < tile.pixels; ++pixel) {
                                     const V x = read(tile.in + pixel * tile.stride + c, n) - pivot;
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

HWY_EXPORT(find_pivots);
HWY_EXPORT(moment_tiles);

Moments channel_moments(const Numbers& source, int64_t pixels, int64_t channels) {
  std::vector<float> pivots(channels);
  HWY_DYNAMIC_DISPATCH(find_pivots)(source, pixels, channels, pivots.data());

  // Short runs keep the sums of floats accurate.
  const Tiles tiles({Epilogue(), pixels, channels}, true, {2048, 1});
  const Partition partition(tiles.count(), tiles.cost());
  const std::vector<double> totals = sum_over_parts(
      partition, 2 * channels, [&](int64_t /*part*/, int64_t begin, int64_t end, float* sums) {
        HWY_DYNAMIC_DISPATCH(moment_tiles)
        (source, tiles, begin, end, pivots.data(), sums, sums + channels);
      });

  Moments moments{std::vector<double>(channels), std::vector<double>(channels)};
  for (int64_t c = 0; c < channels; ++c) {
    const double mean = totals[c] / static_cast<double>(pixels);
    moments.mean[c] = mean + pivots[c];
    moments.variance[c] =
        std::max(totals[channels + c] / static_cast<double>(pixels) - mean * mean, 0.0);
  }
  return moments;
}

}  // namespace stepgrad::detail::kernels
#endif
