#pragma once

#include <vector>

#include "core/kernels/epilogue.hpp"

namespace stepgrad::detail::kernels {

/// An epilogue with the floats that it runs over, whose channels are innermost.
struct Chain {
  /// For a source of that shape, whose channels are the last axis of `order`.
  static Chain over(const Epilogue& stages, const Shape& shape, const Order& order,
                    const float* source, const float* residual);

  const Epilogue& stages;
  int64_t pixels = 0;  ///< Of the source, over all images.
  int64_t channels = 1;
  int64_t width = 0;  ///< Of a source row; only pooling needs it.
  const float* source = nullptr;
  const float* residual = nullptr;
};

/// Writes floats, or one byte per code if the chain ends in a lattice.
void chain_forward(const Chain& chain, void* out);

/// What a backward pass over a chain produces from dz, the gradient behind the affine stage.
struct ChainBackward {
  const float* grad = nullptr;  ///< At the chain's end.
  const float* mean = nullptr;  ///< Per channel; asks for the sums per channel.
  /// Receives dz, or with `gain`: gain[c] * dz + slope[c] * (source - mean[c]) + bias[c].
  float* out = nullptr;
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
/// The statistics of each channel of [pixels, channels] floats.
Moments channel_moments(const float* source, int64_t pixels, int64_t channels);

}  // namespace stepgrad::detail::kernels
