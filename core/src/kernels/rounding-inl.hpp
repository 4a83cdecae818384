// The one rounding routine. Training, convert, export and the engine all quantize through it.
#if defined(STEPGRAD_ROUNDING_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef STEPGRAD_ROUNDING_INL
#undef STEPGRAD_ROUNDING_INL
#else
#define STEPGRAD_ROUNDING_INL
#endif

#include <cmath>

#include "core/formats.hpp"
#include "core/kernels/quantize.hpp"
#include "kernels/simd-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace stepgrad::detail::kernels::HWY_NAMESPACE {

struct Rounder {
  static constexpr float kShifter = 0x1.8p23F;

  HWY_INLINE explicit Rounder(const Lattice& lattice)
      : step(splat(lattice.step)),
        offset(splat(lattice.offset)),
        zero_point(splat(lattice.zero_point)),
        lowest(splat(lattice.lowest_level)),
        highest(splat(lattice.highest_level)) {}

  /// v, by a true division: multiplying by 1 / step would move values across ties.
  HWY_INLINE V scaled(V x) const { return (x - offset) / step; }

  /// clamp(round(v)) + kShifter. That sum has no bits left for a fraction, so it rounds by itself,
  /// to nearest and ties to even; a `spacing` other than 1 moves that point.
  HWY_INLINE V shifted_level(V v, V spacing = splat(1)) const {
    return bounded(v, lowest, highest) + splat(kShifter) * spacing;
  }
  HWY_INLINE V level(V v, V spacing = splat(1)) const {
    return shifted_level(v, spacing) - splat(kShifter) * spacing;
  }
  /// Writes level + zero point, which is the lowest byte of the shifted sum.
  HWY_INLINE void store_code(V v, uint8_t* to, int64_t n) const {
    store_low_bytes(shifted_level(v) + zero_point, to, n);
  }

  /// Makes levels come out as if x had first been clamped: rounding never reorders values.
  HWY_INLINE void narrow(V low, V high) {
    const V least = level(scaled(low));
    highest = level(scaled(high));
    lowest = least;
  }

  HWY_INLINE M inside(V v) const { return bounded(v, lowest, highest) == v; }

  /// The level of an 8-bit float, whose spacing is a share of the power of two below v.
  HWY_INLINE V float_level(V v, const FormatRow& format) const {
    const V size = clamped(hn::Abs(v), splat(format.smallest_normal), highest);
    const V power = hn::And(size, hn::Inf(Floats()));
    return hn::CopySign(level(v, power * splat(format.epsilon)), v);
  }

  HWY_INLINE V value(V at_level) const { return at_level * step + offset; }

  V step;
  V offset;
  V zero_point;
  V lowest;
  V highest;
};

/// LSQ's gradients, summed over the values that pass through.
struct StepSums {
  HWY_INLINE StepSums() : step(zero()), outside(zero()) {}

  /// Takes in dy for the values at v, and returns dx.
  HWY_INLINE V add(M inside, V v, V level, V dy) {
    step = hn::MulAdd(dy, level - hn::IfThenElseZero(inside, v), step);
    outside = outside + hn::IfThenZeroElse(inside, dy);
    return hn::IfThenElseZero(inside, dy);
  }

  V step;
  V outside;
};

/// A Coverage in the making.
struct Covered {
  HWY_INLINE Covered()
      : above(hn::Zero(Words())),
        below(above),
        zeros(above),
        least(splat(INFINITY)),
        most(splat(-INFINITY)) {}

  /// Takes in the first n lanes of the values x, which lie at v.
  HWY_INLINE void add(const Rounder& rounder, V x, V v, int64_t n) {
    if (n < kLanes) {
      // No comparison holds for NaN.
      x = hn::IfThenElse(first_lanes(n), x, hn::NaN(Floats()));
      v = hn::IfThenElse(first_lanes(n), v, hn::NaN(Floats()));
    }
    const auto count = [](M where, W& counts) STEPGRAD_INLINE {
      // All bits set are -1.
      counts = counts - hn::BitCast(Words(), hn::VecFromMask(Floats(), where));
    };
    count(v > rounder.highest, above);
    count(v < rounder.lowest, below);
    count(x == zero(), zeros);
    least = at_most(least, x);
    most = at_least(most, x);
  }

  /// The result for the `count` values that it has taken in.
  HWY_INLINE Coverage total(int64_t count) const {
    const auto sum = [](W counts) STEPGRAD_INLINE {
      return static_cast<double>(hn::GetLane(hn::SumOfLanes(Words(), counts)));
    };
    return {sum(above), sum(below), static_cast<double>(count) - sum(zeros),
            hn::GetLane(hn::MinOfLanes(Floats(), least)),
            hn::GetLane(hn::MaxOfLanes(Floats(), most))};
  }

  W above;
  W below;
  W zeros;
  V least;
  V most;
};

}  // namespace stepgrad::detail::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
