#pragma once

#include <optional>

#include "core/kernels/conv.hpp"
#include "core/kernels/quantize.hpp"

// Our own 3x3 convolutions, for the shapes at which they beat oneDNN's. Images are channels-last.
namespace stepgrad::detail::kernels {

/// Each output channel reads one input channel: depthwise layers, and first layers on grey images.
namespace channelwise {

bool suits(const ConvGeometry& geometry);
/// A weight as the float32 [tap, channel] that the kernels read.
Tensor taps_of(const Tensor& weight);

/// Images as floats, or as the codes of a lattice.
struct Input {
  const std::byte* elements;
  std::optional<Lattice> lattice = std::nullopt;
};

/// With a step of 1 this is an integer convolution: nine products of bytes sum exactly in float32.
void forward(const ConvGeometry& geometry, int64_t images, const Input& x, const float* taps,
             float* y);
void input_gradient(const ConvGeometry& geometry, int64_t images, const float* dy,
                    const float* taps, float* dx);
Tensor weight_gradient(const ConvGeometry& geometry, int64_t images, const Input& x,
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
