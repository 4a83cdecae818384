#pragma once

#include "core/kernels/quantize.hpp"

// In generated C and in ONNX, an activation's codes count from their format's lowest.
namespace stepgrad::quant {

/// The code that stands for 0.
inline int zero_code(const detail::kernels::Lattice& lattice) {
  return static_cast<int>(-lattice.lowest_level);
}

inline int highest_code(const detail::kernels::Lattice& lattice) {
  return static_cast<int>(lattice.highest_level - lattice.lowest_level);
}

}  // namespace stepgrad::quant
