#pragma once

#include "c/weights.hpp"

namespace stepgrad::quant::c {

/// How a program's buffers and weights lie.
struct Memory {
  /// Packs the activations wherever that costs no time, and elsewhere if it shrinks the arena.
  static Memory of(const Program& program);

  std::vector<int> slots;        ///< By buffer: the bits that an element takes.
  std::vector<int64_t> offsets;  ///< By buffer, in the arena.
  std::vector<int64_t> scratch;  ///< By step, likewise.
  std::vector<std::variant<std::monostate, ProductLayout, DepthwiseLayout>> layouts;  ///< By step.
  int64_t arena_bytes = 0;
};

}  // namespace stepgrad::quant::c
