#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

namespace stepgrad::quant {

/// Memory that is needed from one step to another.
struct Block {
  /// The step that writes a block may overwrite one that it reads for the last time, if its result
  /// starts from `least` to `most` bytes before that.
  struct Overlap {
    const Block* read;
    int64_t least;
    int64_t most;
  };

  int64_t bytes = 0;
  size_t first_step = SIZE_MAX;
  size_t last_step = 0;
  std::vector<Overlap> overlaps = {};
  int64_t at = 0;
};

/// Gives each block in turn the lowest offset from `start` on that is free for its whole life, and
/// returns the end of them all. This takes quadratic time.
int64_t place(std::span<Block* const> blocks, int64_t start = 0);

}  // namespace stepgrad::quant
