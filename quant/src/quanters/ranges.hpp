#pragma once

#include <stepgrad/quant/quanter.hpp>

// From a range to the grid that covers it, and back.
namespace stepgrad::quant {

/// The least step: small enough for any real weights, and a product of two is still a normal float.
constexpr float kLeastStep = 1e-12F;

/// The range of one step.
struct Interval {
  float low;
  float high;
};

/// The codes of a Spec, apart from any step.
struct Codes {
  explicit Codes(const Spec& spec)
      : lowest(spec.format.lowest()), highest(spec.format.highest()), offset(spec.offset) {}

  float count() const { return highest - lowest + 1; }
  /// The least step with which the codes reach over `values`.
  float covering_step(Interval values) const;
  /// The zero point or the offset that puts the lowest code at the lower end of `values`.
  float covering_shift(Interval values, float step) const;
  /// The values of the lowest and the highest code, for a zero point or offset `shift`.
  Interval reach(float step, float shift) const;

  float lowest;
  float highest;
  Offset offset;
};

/// The finest grid of a spec that covers a range; its zero points are not yet rounded.
Grid covering(const Spec& spec, const Range& range);

/// The least range that holds both; `a` may be undefined.
Range united(const Range& a, const Range& b);

/// How far each range reaches from 0, on either side.
Tensor magnitudes(const Range& range);

/// The values of a grid's lowest and highest code.
Range reach_of(const Grid& grid);

/// Whether a grid was made for nothing but zeros.
bool is_empty(const Grid& grid);

}  // namespace stepgrad::quant
