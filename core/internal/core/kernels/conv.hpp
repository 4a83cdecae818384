#pragma once

#include <stepgrad/core/pair.hpp>

#include "core/tensor_impl.hpp"

namespace stepgrad::detail::kernels {

/// The sizes of a convolution, all but the batch.
struct ConvGeometry {
  int64_t in_channels = 1;
  int64_t out_channels = 1;
  int64_t groups = 1;
  Pair input = 1;
  Pair kernel = 1;
  Pair stride = 1;
  Pair dilation = 1;
  Pair pad_begin = 0;
  Pair pad_end = 0;

  /// The input positions from a window's first tap to its last.
  Pair reach() const { return {(kernel.h - 1) * dilation.h + 1, (kernel.w - 1) * dilation.w + 1}; }
  Pair padded() const {
    return {input.h + pad_begin.h + pad_end.h, input.w + pad_begin.w + pad_end.w};
  }
  Pair output() const {
    return {(padded().h - reach().h) / stride.h + 1, (padded().w - reach().w) / stride.w + 1};
  }
  Shape input_shape(int64_t images) const { return {images, in_channels, input.h, input.w}; }
  Shape output_shape(int64_t images) const {
    return {images, out_channels, output().h, output().w};
  }
  Shape weight_shape() const { return {out_channels, in_channels / groups, kernel.h, kernel.w}; }
  bool operator==(const ConvGeometry&) const = default;
};

// The three passes in float. Images come back channels-last.
Tensor conv_forward(const ConvGeometry& geometry, const Tensor& x, const Tensor& weight);
Tensor conv_input_gradient(const ConvGeometry& geometry, const Tensor& grad, const Tensor& weight);
Tensor conv_weight_gradient(const ConvGeometry& geometry, const Tensor& x, const Tensor& grad);

/// [..., M, K] times [..., K, N] at equal rank; leading sizes of 1 broadcast.
Tensor matmul(const Tensor& a, const Tensor& b);

}  // namespace stepgrad::detail::kernels
