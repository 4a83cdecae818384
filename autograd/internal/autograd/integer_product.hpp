#pragma once

#include <memory>

#include "autograd/coded.hpp"
#include "core/kernels/integer_conv.hpp"

namespace stepgrad::detail {

/// A convolution or linear layer on the integer path, with its weights packed on first use.
struct IntegerProduct {
  /// Whether both operands are coded so that their sum is exact: integers without offsets, one step
  /// for the input, and one for the weight or for each of its output channels, in formats whose
  /// largest sum fits 32 bits. With `transposed`, `geometry` is the convolution whose input
  /// gradient this is.
  static bool applies(const kernels::ConvGeometry& geometry, const Tensor& x, const Tensor& weight,
                      bool transposed);

  /// Null unless it applies.
  static std::shared_ptr<const IntegerProduct> plan(const kernels::ConvGeometry& geometry,
                                                    const Tensor& x, const Tensor& weight,
                                                    bool transposed);

  std::unique_ptr<kernels::IntegerConv> conv;
  Tensor scale;  ///< The input's step times the weight's, per output channel.
};

}  // namespace stepgrad::detail
