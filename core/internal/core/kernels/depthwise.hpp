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
/// A grey image's gradient must be float32.
void input_gradient(const ConvGeometry& geometry, int64_t images, const Numbers& dy,
                    const float* taps, const Results& dx);
Tensor weight_gradient(const ConvGeometry& geometry, int64_t images, const Numbers& x,
                       const Numbers& dy);

}  // namespace stepgrad::detail::kernels::depthwise
