#pragma once

#include <vector>

#include "core/kernels/conv.hpp"

namespace stepgrad::detail::kernels {

/// Exact integer convolution for x86 CPUs without VNNI, on AVX2's products of neighbouring pairs.
class PairedConv {
 public:
  /// The bytes that `run` may read, and ignore, behind an input whose channels are no multiple
  /// of 4.
  static constexpr int64_t kOverread = 3;

  static bool suits(const ConvGeometry& geometry);

  /// `levels` are a channels-last weight of int8 or int16, of size `largest` at most. No input
  /// will be above `top`.
  PairedConv(const ConvGeometry& geometry, const Tensor& levels, int largest, int top);

  /// Whether `run` takes its input as int16, not as uint8.
  bool takes_words() const { return lanes_in_16_bits_ == 0; }

  /// Channels-last images, with their padding written out, to their sums plus each channel's
  /// correction.
  void run(const std::byte* input, int64_t images, const uint32_t* corrections, float* sums) const;

 private:
  ConvGeometry geometry_;
  int64_t lanes_in_16_bits_;      // How many may be added up before the sum must be widened.
  std::vector<int64_t> offsets_;  // Of each lane of a window, in bytes from its corner.
  Buffer weights_;                // [block of channels, lane of the window, channel in the block]
};

}  // namespace stepgrad::detail::kernels
