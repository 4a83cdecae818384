#include <cmath>

#include "core/kernels/chain.hpp"
#include "kernels/part_sums.hpp"
#include "kernels/tiles.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/chain_backward.cpp"
#include <hwy/foreach_target.h>

#include "kernels/affine-inl.hpp"
#include "kernels/functions-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace stepgrad::detail::kernels::HWY_NAMESPACE {
namespace {

// `kMiddle` is Pool or Function if the chain has that stage, or Affine if no stage follows that.
// `sums` holds the step's and the outside sum, then dz's and the centered one for each channel.
template <Stage kMiddle, bool kQuantize, bool kGain>
void backward_tile(const Chain& chain, const ChainBackward& pass, const Tile tile, float* sums,
                   Coverage& coverage) {
  constexpr bool kPool = kMiddle == Stage::Pool;
  const Epilogue& stages = chain.stages;
  const Rounder rounder(stages.lattice.value_or(Lattice{}));
  const Unary function = stages.function.value_or(Unary::Swish);
  const V low = splat(stages.low);
  const V high = splat(stages.high);
  // No value compares with NaN, so an absent bound stops no gradient, even at infinity.
  const V stop_low = std::isinf(stages.low) ? splat(NAN) : low;
  const V stop_high = std::isinf(stages.high) ? splat(NAN) : high;
  const Reader source(chain.source, tile.ahead);
  const Reader residual(chain.residual, tile.ahead);
  const Reader grad(pass.grad, kPool ? tile.ahead / 4 : tile.ahead);
  const Writer out(pass.out, tile.ahead);
  const int64_t right = tile.stride;
  const int64_t down = chain.width * tile.stride;
  StepSums steps;
  Covered covered;
  const auto vector = [&](int64_t c, int64_t n) STEPGRAD_INLINE {
    const Affine affine(stages, c, n);
    const auto channel = [&](const float* values)
                             STEPGRAD_INLINE { return values ? load(values + c, n) : zero(); };
    const V mean = channel(pass.mean);
    const V gain = channel(pass.gain);
    const V slope = channel(pass.slope);
    const V bias = channel(pass.bias);
    V sum = zero();
    V centered_sum = zero();
    const auto deliver = [&](int64_t at, V x, V dz) STEPGRAD_INLINE {
      if constexpr (kGain) {
        dz = hn::MulAdd(gain, dz, hn::MulAdd(slope, x - mean, bias));
      } else {
        sum = sum + dz;
        centered_sum = hn::MulAdd(dz, x - mean, centered_sum);
      }
      if (kGain || out) out(dz, at, n);
    };
    // From the gradient at the end to that before the clamp, whose input was y.
    const auto back_to = [&](V y, V dz) STEPGRAD_INLINE {
      if constexpr (kMiddle == Stage::Affine) return dz;
      const V clamp = bounded(y, low, high);
      if constexpr (kQuantize) {
        const V x = kMiddle == Stage::Function ? activation(function, clamp) : clamp;
        const V v = rounder.scaled(x);
        const M inside = rounder.inside(v);
        if constexpr (!kGain) covered.add(rounder, x, v, n);
        dz = kGain
                 ? hn::IfThenElseZero(inside, dz)
                 : steps.add(inside, v, hn::Round(bounded(v, rounder.lowest, rounder.highest)), dz);
      }
      if constexpr (kMiddle == Stage::Function) dz = dz * activation_slope(function, clamp);
      return hn::IfThenZeroElse(hn::Or(y <= stop_low, y >= stop_high), dz);
    };
    for (int64_t pixel = 0; pixel < tile.pixels; ++pixel) {
      const int64_t at = tile.in + (kPool ? 2 : 1) * pixel * right + c;
      const V dy = grad(tile.out + pixel * right + c, n);
      const V x = source(at, n);
      const V y = affine(x, residual, at);
      if constexpr (kPool) {
        const V x_right = source(at + right, n);
        const V x_below = source(at + down, n);
        const V x_across = source(at + down + right, n);
        const V y_right = affine(x_right, residual, at + right);
        const V y_below = affine(x_below, residual, at + down);
        const V y_across = affine(x_across, residual, at + down + right);
        const M second = beats(y_right, y);
        const M fourth = beats(y_across, y_below);
        const V top = hn::IfThenElse(second, y_right, y);
        const V bottom = hn::IfThenElse(fourth, y_across, y_below);
        const M lower = beats(bottom, top);
        const V dz = back_to(hn::IfThenElse(lower, bottom, top), dy);
        const V dz_top = hn::IfThenZeroElse(lower, dz);
        const V dz_bottom = hn::IfThenElseZero(lower, dz);
        deliver(at, x, hn::IfThenZeroElse(second, dz_top));
        deliver(at + right, x_right, hn::IfThenElseZero(second, dz_top));
        deliver(at + down, x_below, hn::IfThenZeroElse(fourth, dz_bottom));
        deliver(at + down + right, x_across, hn::IfThenElseZero(fourth, dz_bottom));
      } else {
        deliver(at, x, back_to(y, dy));
      }
    }
    if (pass.mean && !kGain) {
      accumulate(sum, sums + 2 + c, n);
      accumulate(centered_sum, sums + 2 + tile.channels + c, n);
    }
  };
  const bool rounded = grad.dtype() == DType::BFloat16 && out.dtype() == DType::BFloat16;
  const bool gives_floats = out.dtype() == DType::Float32 && !residual;
  const bool shorts = source.dtype() == DType::Int16;
  const bool floats = source.dtype() == DType::Float32;
  const bool adds_floats = kMiddle == Stage::Clamp && !kQuantize && !kGain && residual &&
                           residual.dtype() == DType::Float32;
  for_vectors_if(tile.channels, vector, rounded && !residual && shorts,
                 rounded && !residual && floats, rounded && adds_floats && shorts,
                 gives_floats && shorts, gives_floats && floats);
  if constexpr (kQuantize && !kGain) {
    coverage += covered.total(tile.pixels * tile.channels);
    sums[0] += sum_of(steps.step);
    sums[1] += sum_of(steps.outside);
  }
}

template <Stage kMiddle>
auto backward_for(const Chain& chain, const ChainBackward& pass) {
  if (chain.stages.lattice)
    return pass.gain ? backward_tile<kMiddle, true, true> : backward_tile<kMiddle, true, false>;
  return pass.gain ? backward_tile<kMiddle, false, true> : backward_tile<kMiddle, false, false>;
}

Coverage backward_tiles(const Chain& chain, const ChainBackward& pass, const Tiles& tiles,
                        int64_t begin, int64_t end, float* sums) {
  const auto kernel = pass.gain && chain.only_scales() ? backward_tile<Stage::Affine, false, true>
                      : chain.stages.pool              ? backward_for<Stage::Pool>(chain, pass)
                      : chain.stages.function          ? backward_for<Stage::Function>(chain, pass)
                                                       : backward_for<Stage::Clamp>(chain, pass);
  Coverage coverage;
  for (int64_t i = begin; i < end; ++i) kernel(chain, pass, tiles[i], sums, coverage);
  return coverage;
}

}  // namespace
}  // namespace stepgrad::detail::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace stepgrad::detail::kernels {

HWY_EXPORT(backward_tiles);

ChainSums chain_backward(const Chain& chain, const ChainBackward& pass) {
  const Tiles tiles(chain, pass.mean != nullptr);
  const Partition partition(tiles.count(), tiles.cost());
  const int64_t channels = pass.mean && !pass.gain ? chain.channels : 0;
  std::vector<Coverage> coverage(partition.parts);
  const std::vector<double> totals = sum_over_parts(
      partition, 2 + 2 * channels, [&](int64_t part, int64_t begin, int64_t end, float* sums) {
        coverage[part] = HWY_DYNAMIC_DISPATCH(backward_tiles)(chain, pass, tiles, begin, end, sums);
      });
  const auto centered = totals.end() - channels;
  ChainSums total{.dz = std::vector<double>(centered - channels, centered),
                  .dz_centered = std::vector<double>(centered, totals.end()),
                  .step = totals[0],
                  .outside = totals[1]};
  for (const Coverage& of_part : coverage) total.coverage += of_part;
  return total;
}

}  // namespace stepgrad::detail::kernels
#endif
