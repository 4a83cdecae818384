#pragma once

#include "core/kernels/conv.hpp"

/// Winograd's F(4x4, 3x3) for both gradients, with a quarter of the multiplications. It rounds a
/// few times more coarsely than a direct sum, so forward results never come from it. Images are
/// channels-last.
namespace stepgrad::detail::kernels::winograd {

bool suits(const ConvGeometry& geometry, int64_t images);
void input_gradient(const ConvGeometry& geometry, int64_t images, const float* dy,
                    const Tensor& weight, float* dx);
Tensor weight_gradient(const ConvGeometry& geometry, int64_t images, const float* x,
                       const float* dy);

}  // namespace stepgrad::detail::kernels::winograd
