#pragma once

#include <stepgrad/quant/quanter.hpp>

namespace stepgrad::quant {

/// A spec as "uint4 per tensor with zero points". Files record it, so the wording is fixed.
inline std::string spec_text(const Spec& spec) {
  return to_string(spec.format) + " " + to_string(spec.granularity) +
         (spec.offset == Offset::ZeroPoint ? " with zero points"
          : spec.offset == Offset::Real    ? " with offsets"
                                           : "");
}

}  // namespace stepgrad::quant
