#pragma once

#include <vector>

#include "kernels/bands.hpp"

namespace stepgrad::detail::kernels {

/// The gradient of a convolution's input, as convolutions of dy with stride 1. The pixels of dx
/// whose positions leave the same remainder by the stride form a phase, which only some taps reach.
struct Adjoint {
  struct Phase {
    Pair remainder;
    Shape taps = {};     ///< Of the weight.
    Shape offsets = {};  ///< From a corner of `over_dy` to the pixel that each tap multiplies.
  };

  /// The pixels of the staged dy lie `step` apart.
  Adjoint(const ConvGeometry& geometry, int64_t step);

  /// For each phase and each output of a band of `over_dy`, its pixel in dx, or -1 if it has none.
  void find_places(const Band& band, int64_t* places) const;

  ConvGeometry forward;
  ConvGeometry over_dy;  ///< Its windows hold those of all phases.
  std::vector<Phase> phases;
};

}  // namespace stepgrad::detail::kernels
