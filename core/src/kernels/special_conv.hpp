#pragma once

#include "core/kernels/conv.hpp"

// Our own 3x3 convolutions, for the shapes at which they beat oneDNN's. Images are channels-last.
namespace stepgrad::detail::kernels {

/// Each output channel reads one input channel: depthwise layers, and first layers on grey images.
namespace channelwise {

bool suits(const ConvGeometry& geometry);
/// A weight as the float32 [tap, channel] that the kernels read.
Tensor taps_of(const Tensor& weight);

void forward(const ConvGeometry& geometry, int64_t images, const float* x, const float* taps,
             float* y);
/// The same on codes less their zero point. Nine products of bytes sum exactly in float32.
void forward(const ConvGeometry& geometry, int64_t images, const std::byte* codes, bool is_signed,
             int zero_point, const float* taps, float* y);
void input_gradient(const ConvGeometry& geometry, int64_t images, const float* dy,
                    const float* taps, float* dx);
Tensor weight_gradient(const ConvGeometry& geometry, int64_t images, const float* x,
                       const float* dy);

}  // namespace channelwise

/// Winograd's F(4x4, 3x3) for both gradients, with a quarter of the multiplications. It rounds a
/// few times more coarsely than a direct sum, so forward results never come from it.
namespace winograd {

bool suits(const ConvGeometry& geometry, int64_t images);
void input_gradient(const ConvGeometry& geometry, int64_t images, const float* dy,
                    const Tensor& weight, float* dx);
Tensor weight_gradient(const ConvGeometry& geometry, int64_t images, const float* x,
                       const float* dy);

}  // namespace winograd
}  // namespace stepgrad::detail::kernels
