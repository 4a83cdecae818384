#pragma once

#include "core/kernels/chain.hpp"

namespace stepgrad::detail::kernels {

/// A chain without scale, shift or residual, whose source is first multiplied by one factor for
/// each image and channel. Each image is then a chain of its own, with its factors as the scale.
struct Gated {
  Chain chain;
  int64_t images;
  Numbers factors;  ///< [images, channels]
};

void gate_forward(const Gated& gated, const Results& out);
/// Writes the gradients of the source, unless `dx` is none, and of the factors. The result has the
/// sums for a Quantize stage.
ChainSums gate_backward(const Gated& gated, const Numbers& grad, const Results& dx,
                        float* dfactors);

}  // namespace stepgrad::detail::kernels
