// Each update is confined to a corridor that follows from the values behind its gradient. The
// corridor is wide: an update that does no harm stays as the optimizer made it.
#include "quanters/range_guard.hpp"

#include <algorithm>
#include <cmath>

#include <stepgrad/autograd/math.hpp>
#include <stepgrad/core/distributed.hpp>

namespace stepgrad::quant {

using namespace detail;
using kernels::Coverage;

namespace {

// Of the values other than 0, as many may be clipped as this many codes would hold, were all codes
// used alike. That is 0.8% at 8 bits and half of them at 2, a few times what learning settles on.
constexpr float kClippedCodes = 2;
// A step that leaves most codes idle shrinks by this factor, so one quiet batch costs little.
constexpr float kShrink = 0.9F;
// Values this many times beyond a grid show that it was made before there were any.
constexpr float kUnrelated = 4096;
// A move of more than this share of the range comes from a gradient out of all proportion. Only its
// direction counts then, and the grid moves by the second share.
constexpr float kOutsizedMove = 0.15F;
constexpr float kDampedMove = 0.02F;
// With this many codes a wide range costs little, so such a grid then simply covers the values.
constexpr float kManyCodes = 64;

float damped_step(float step, float before) {
  if (step > before * (1 + kOutsizedMove)) return before * (1 + kDampedMove);
  return step < before / (1 + kOutsizedMove) ? before / (1 + kDampedMove) : step;
}

// `range` is the width of the grid in the shift's own unit. A shift moves both ends, hence less.
float damped_shift(float shift, float before, float range) {
  if (std::abs(shift - before) <= kOutsizedMove * range) return shift;
  return before + std::copysign(kDampedMove / 4 * range, shift - before);
}

// The largest step that may follow `before`, where `covering` is the one that covers all values.
// With few codes, three sigmas of a weight may well start at twice that.
float coarsest_step(const Codes& codes, float before, float covering, bool outsized) {
  const float idle = std::clamp(codes.count() / 3, 3.0F, 8.0F) * covering;
  if (before > idle || (outsized && before > covering)) return kShrink * before;
  const float factor = outsized ? 1 : codes.count() >= kManyCodes ? 2 : 3;
  return std::max(before, factor * covering);
}

// What the grid must cover after an update. `reach` is what it covered before.
Interval needed(const Codes& codes, Interval reach, const Coverage& seen) {
  const float width = reach.high - reach.low;
  const float count = codes.count();
  // No step helps the negative values of an unsigned grid that cannot shift.
  const bool floored = codes.offset == Offset::None && codes.lowest == 0;
  const double below = floored ? 0 : seen.below;
  const double values = std::max(seen.nonzero - (seen.below - below), seen.above + below);
  if (seen.above + below <= values * kClippedCodes / count) {
    // Each end may move inwards by a sixteenth of the range and half a step.
    const float leeway = width * (1.0F / 16 + 0.5F / (count - 1));
    const float low = std::max(reach.low, seen.least) + leeway;
    const float high = std::min(reach.high, seen.most) - leeway;
    return {std::min(low, (low + high) / 2), std::max(high, (low + high) / 2)};
  }
  if (seen.most > reach.high + kUnrelated * width ||
      (below > 0 && seen.least < reach.low - kUnrelated * width)) {
    return {seen.least, seen.most};
  }
  // An end grows by the share that it clips, so that a few outliers cannot stretch it far, and gets
  // ahead of values that keep growing. The more codes there are, the less a wide range costs.
  const auto growth = [&](double clipped, float farthest) {
    const float by_share =
        width * std::max(0.5F, count / 64) * static_cast<float>(clipped / values);
    return std::min(by_share, 2 * farthest + width * count / 1024);
  };
  return {below > 0 ? reach.low - growth(below, reach.low - seen.least) : seen.least,
          seen.above > 0 ? reach.high + growth(seen.above, seen.most - reach.high) : seen.most};
}

// All the values and half as much again, but no more than a few times what was covered before.
Interval with_headroom(Interval reach, const Coverage& seen) {
  const float middle = std::clamp(0.0F, seen.least, seen.most);
  const float limit = 4 * (reach.high - reach.low);
  return {std::max(middle + 1.5F * (seen.least - middle), reach.low - limit),
          std::min(middle + 1.5F * (seen.most - middle), reach.high + limit)};
}

// The zero point or offset nearest to `shift` with which `step` covers `values`.
float shift_within(const Codes& codes, Interval values, float step, float shift) {
  if (codes.offset == Offset::Real) {
    return std::min(std::max(shift, values.high - codes.highest * step),
                    values.low - codes.lowest * step);
  }
  // Half a code more on either side, since it is rounded in use.
  const float least = codes.lowest - values.low / step - 0.5F;
  const float most = codes.highest - values.high / step + 0.5F;
  return std::clamp(std::min(std::max(shift, least), most), codes.lowest, codes.highest);
}

}  // namespace

// For each step, `counts` holds above, below and nonzero, and `peaks` holds -least and most.
RangeGuard::RangeGuard(const Spec& spec, const LsqOptions& options, Tensor step, Tensor shift)
    : codes_(spec),
      step_(std::move(step)),
      shift_(std::move(shift)),
      shift_learns_(shift_.defined() && options.offset_gain > 0),
      damps_step_(options.step_gain == LsqOptions().step_gain),
      damps_shift_(options.offset_gain == LsqOptions().offset_gain) {
  counts = zeros({3 * step_.numel()});
  peaks = full({2 * step_.numel()}, -INFINITY);
}

void RangeGuard::forget() {
  std::fill_n(mutable_data(counts), counts.numel(), 0.0F);
  std::fill_n(mutable_data(peaks), peaks.numel(), -INFINITY);
  combined = false;
}

void RangeGuard::take(std::span<const Coverage> seen, bool spans_ranks) {
  float* count = mutable_data(counts);
  float* peak = mutable_data(peaks);
  for (const Coverage& step : seen) {
    for (const double more : {step.above, step.below, step.nonzero})
      *count++ += static_cast<float>(more);
    for (const float more : {-step.least, step.most}) {
      *peak = std::max(*peak, more);
      ++peak;
    }
  }
  if (!spans_ranks) return;
  counts = distributed::all_reduce(counts) / distributed::size();
  peaks = distributed::all_reduce(peaks, distributed::Reduce::Max);
}

void RangeGuard::before_update() {
  steps_before_ = floats_of(step_);
  shifts_before_ = floats_of(shift_);
}

void RangeGuard::after_update() {
  if (distributed::size() > 1 && !combined && !same_batches) return forget();
  const float* count = data(counts);
  const float* peak = data(peaks);
  float* steps = mutable_data(step_);
  float* shifts = shift_learns_ && shift_.requires_grad() ? mutable_data(shift_) : nullptr;
  for (int64_t i = 0; i < step_.numel(); ++i, count += 3, peak += 2) {
    const Coverage seen{count[0], count[1], count[2], -peak[0], peak[1]};
    if (!std::isfinite(seen.most - seen.least)) continue;
    const float before = steps_before_[i];
    // Zeros say nothing about the range, so only momentum would move it.
    if (seen.nonzero == 0) {
      steps[i] = before;
      continue;
    }
    const float shift_before = shift_.defined() ? shifts_before_[i] : 0;
    const Interval reach = codes_.reach(before, shift_before);
    const float range = codes_.offset == Offset::Real ? reach.high - reach.low : codes_.count() - 1;
    float step = steps[i];
    float shift = shifts != nullptr ? shifts[i] : shift_before;
    if (damps_step_) step = damped_step(step, before);
    if (damps_shift_) shift = damped_shift(shift, shift_before, range);
    const bool outsized = step != steps[i] || (shifts != nullptr && shift != shifts[i]);
    const Interval values = outsized && codes_.count() >= kManyCodes ? with_headroom(reach, seen)
                                                                     : needed(codes_, reach, seen);
    const float coarsest =
        coarsest_step(codes_, before, codes_.covering_step({seen.least, seen.most}), outsized);
    steps[i] = std::max(std::min(step, coarsest), codes_.covering_step(values));
    if (shifts != nullptr) shifts[i] = shift_within(codes_, values, steps[i], shift);
  }
  forget();
}

}  // namespace stepgrad::quant
