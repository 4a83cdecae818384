// A code from one multiply-add, where the chain takes a multiplication, two additions and a
// division.
//
// The estimate t is 768 + code + 1/2, so that it lies from 512 to 1024, where a float has 14 bits
// of fraction: the code is the byte above them. Both ways round, and differ by less than `margin`
// last places. So unless t is that near a whole number, its code is the chain's. If it is, as for
// one vector in a hundred, the caller computes the chain after all.
#if defined(STEPGRAD_ESTIMATE_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef STEPGRAD_ESTIMATE_INL
#undef STEPGRAD_ESTIMATE_INL
#else
#define STEPGRAD_ESTIMATE_INL
#endif

#include "kernels/affine-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace stepgrad::detail::kernels::HWY_NAMESPACE {

/// For n channels of a chain that only scales, shifts, clamps, pools and quantizes.
struct Estimate {
  static constexpr int kFractionBits = 14;
  static constexpr float kLastPlace = 1.0F / (1 << kFractionBits);

  HWY_INLINE Estimate()
      : slope(zero()),
        intercept(zero()),
        lowest(zero()),
        highest(zero()),
        sure_bits(hn::Zero(Words())) {}
  /// `rounder` has been narrowed to the clamp.
  HWY_INLINE Estimate(const Affine& affine, const Rounder& rounder) {
    const V middle = rounder.zero_point + splat(768.5F);
    lowest = rounder.lowest + middle;
    highest = rounder.highest + middle;
    // In steps, each of the eight roundings of both ways errs by 2^-24 of a level, the shift, the
    // offset or t. A last place is 1024 times that, and this bounds their sum.
    const V levels = hn::Max(hn::Abs(rounder.lowest), hn::Abs(rounder.highest)) + splat(1);
    const V shifts = (hn::Abs(affine.shift) + hn::Abs(rounder.offset)) / rounder.step;
    const V error = hn::MulAdd(levels + shifts, splat(6.0F / 1024), splat(1.6F));
    const V margin = hn::And(error, hn::Inf(Floats())) * splat(2);  // The next power of two.
    slope = affine.scale / rounder.step;
    intercept = rounder.scaled(affine.shift) + hn::MulAdd(margin, splat(kLastPlace), middle);
    // No comparison holds for NaN, and a channel without sure bits is never estimated.
    const M usable = hn::And(hn::And(margin <= splat(1024), hn::Abs(slope) < splat(1e30F)),
                             hn::And(rounder.step > splat(1e-30F), rounder.step < splat(1e30F)));
    const V bits = hn::IfThenElseZero(usable, splat(1 << kFractionBits) - margin - margin);
    sure_bits = hn::BitCast(Words(), hn::ConvertTo(Ints(), bits));
  }

  HWY_INLINE V operator()(V source) const { return hn::MulAdd(source, slope, intercept); }

  /// Writes the codes for the estimates of finite numbers. A lane of the result is 0 if its code is
  /// in doubt.
  HWY_INLINE W store_code(V t, uint8_t* to, int64_t n) const {
    const W bits = hn::BitCast(Words(), hn::Min(hn::Max(t, lowest), highest));
    store_low_bytes(hn::BitCast(Floats(), hn::ShiftRight<kFractionBits>(bits)), to, n);
    const W sure = hn::And(bits, sure_bits);
    return n < kLanes ? hn::IfThenElse(hn::FirstN(Words(), n), sure, hn::Set(Words(), 1)) : sure;
  }

  /// For what `store_code` gave, or the least of several such.
  static HWY_INLINE bool is_sure(W least) {
    return hn::AllFalse(Words(), least == hn::Zero(Words()));
  }

  V slope;
  V intercept;  ///< It includes the margin, so that the doubtful fractions are those near 0.
  V lowest;
  V highest;
  W sure_bits;  ///< Those of the fraction that are worth twice the margin or more.
};

}  // namespace stepgrad::detail::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
