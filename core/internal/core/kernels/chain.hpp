#pragma once

#include <atomic>
#include <vector>

#include "core/kernels/epilogue.hpp"
#include "core/kernels/numbers.hpp"

namespace stepgrad::detail::kernels {

/// The channels that lie side by side in packed weights and in scratch memory: whole vectors on any
/// CPU.
constexpr int64_t kGroup = 16;

/// An epilogue with the numbers that it runs over, whose channels are innermost.
struct Chain {
  /// For a source of that shape, whose channels are the last axis of `order`.
  static Chain over(const Epilogue& stages, const Shape& shape, const Order& order,
                    const Numbers& source, const Numbers& residual);

  /// Whether it has no stage but the affine one.
  bool only_scales() const {
    return !residual.data && stages.low == -INFINITY && stages.high == INFINITY && !stages.pool &&
           !stages.function && !stages.lattice;
  }

  const Epilogue& stages;
  int64_t pixels = 0;  ///< Of the source, over all images.
  int64_t channels = 1;
  int64_t width = 0;  ///< Of a source row; only pooling needs it.
  Numbers source = {};
  Numbers residual = {};
};

/// Writes floats, or one byte per code if the chain ends in a lattice.
void chain_forward(const Chain& chain, const Results& out);
/// The same, but for a NaN that no code can hold it returns false, and leaves `refuse_nan` to the
/// caller.
[[nodiscard]] bool try_chain_forward(const Chain& chain, const Results& out);

/// Writes numbers in another dtype, with those of `added` if there are any.
void convert(int64_t count, const Numbers& from, const Results& to, const Numbers& added = {});

/// Some channels of a run of pixels, which a product has just summed.
struct Panel {
  const float* sums;
  int64_t stride;  ///< From one pixel's sums to the next one's.
  int64_t pixel;   ///< The first.
  int64_t pixels;  ///< Whole pairs of rows if the chain pools.
  int64_t channel;
  int64_t channels;
};

/// Where a product may write a panel's results itself, while the sums are in its registers.
struct Shortcut {
  uint8_t* codes = nullptr;
  const std::byte* estimates = nullptr;  ///< For the codes, from the panel's first channel on.
  uint16_t* sums = nullptr;              ///< Instead of codes, the bare sums as int16.
  int64_t stride = 0;                    ///< From one pixel's results to the next one's.
};

/// `chain_forward` for a product, whose threads hand over its source in panels. The sums must be
/// finite if the chain ends in a lattice.
class Finisher {
 public:
  Finisher(const Chain& chain, const Results& out);

  void finish(const Panel& panel);
  /// It is empty if the chain pools or gives floats, and for a panel whose last group of channels
  /// is not whole.
  Shortcut shortcut(const Panel& panel) const;
  /// For a panel that was offered the shortcut. Bit i of `doubts` says that the codes of `each`
  /// pixels from pixel i on may be wrong.
  void finish(const Panel& panel, uint64_t doubts, int64_t each);
  /// Throws if a panel had a NaN that no code can hold.
  void check() const;

 private:
  const Chain& chain_;
  Results out_;
  Buffer estimates_;
  std::atomic<bool> numbers_ = true;
};

/// What a backward pass over a chain produces from dz, the gradient behind the affine stage.
struct ChainBackward {
  Numbers grad = {};            ///< At the chain's end.
  const float* mean = nullptr;  ///< Per channel; asks for the sums per channel.
  /// Receives dz, or with `gain`: gain[c] * dz + slope[c] * (source - mean[c]) + bias[c].
  Results out = {};
  const float* gain = nullptr;
  const float* slope = nullptr;
  const float* bias = nullptr;
};

struct ChainSums {
  std::vector<double> dz;           ///< Per channel; left out when `gain` is given.
  std::vector<double> dz_centered;  ///< Of dz * (source - mean), likewise.
  double step = 0;                  ///< As QuantizeGradients::step.
  double outside = 0;
  Coverage coverage = {};
};

/// Recomputes the chain from its source instead of reading saved intermediates.
ChainSums chain_backward(const Chain& chain, const ChainBackward& pass);

struct Moments {
  std::vector<double> mean;
  std::vector<double> variance;  ///< Divided by the count.
};
/// The statistics of each channel of [pixels, channels] numbers.
Moments channel_moments(const Numbers& source, int64_t pixels, int64_t channels);

}  // namespace stepgrad::detail::kernels
