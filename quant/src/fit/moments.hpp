#pragma once

#include <span>
#include <vector>

#include "fit/replay.hpp"
#include "fit/weight_uses.hpp"

namespace stepgrad::quant {

/// What fitting needs to know of a weight's products: with x a patch of the quantized model's
/// input, and e what the float weight then lacks of the float model's output. See matrices.hpp for
/// the sizes.
struct Moments {
  /// Neighbouring columns, whose correlation with all others is left out to bound the memory.
  struct Block {
    int64_t begin = 0;
    Tensor inputs;  ///< The mean of x x^T, [G, B, B].
    Tensor errors;  ///< The mean of e x^T, [G, O, B].
    Tensor chance;  ///< The same with a random sign for each sample, which leaves only its noise.

    /// Its part of a tensor [G, any, K].
    Tensor columns_of(const Tensor& all) const;
  };

  /// Of the calls that have one shift. They are taken out of x and e in the blocks.
  struct Means {
    Shift shift;
    double share = 0;  ///< Of all patches.
    Tensor input;      ///< [G, 1, K].
    Tensor error;      ///< [G, 1, O].
  };

  detail::ProductSizes sizes;  ///< Of one of the calls.
  int64_t patches = 0;
  std::vector<Block> blocks;
  std::vector<Means> means;
};

/// Measures on copies of the replays, which are by recording and have not yet passed the weight's
/// pause. Without `quantized` ones, x is the float model's and e is 0.
Moments measure_moments(const QuantizedWeight& weight, std::span<const Replay> in_float,
                        std::span<const Replay> quantized);

}  // namespace stepgrad::quant
