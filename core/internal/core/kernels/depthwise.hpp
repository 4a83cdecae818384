#pragma once

#include "core/kernels/chain.hpp"
#include "core/kernels/conv.hpp"

/// Convolutions in float whose outputs each read one channel: depthwise layers, and small first
/// layers on grey images. Images are channels-last.
namespace stepgrad::detail::kernels::depthwise {

bool suits(const ConvGeometry& geometry);
/// A weight as the float32 [group of channels, tap, channel] that the kernels read.
Tensor taps_of(const Tensor& weight);

/// The chain gets the sums as its source.
void forward(const ConvGeometry& geometry, int64_t images, const Numbers& x, const float* taps,
             const Chain& chain, const Results& out);
/// Writes the input's gradient unless `dx` is none, and returns the weight's unless `x` is. There
/// must be an image, and a grey one's gradient must be float32.
Tensor gradients(const ConvGeometry& geometry, int64_t images, const Numbers& x, const Numbers& dy,
                 const float* taps, const Results& dx);

}  // namespace stepgrad::detail::kernels::depthwise
