#pragma once

#include <memory>

#include "autograd/coded.hpp"
#include "autograd/value_type.hpp"
#include "core/kernels/integer_conv.hpp"

// From the coded operands of a convolution or linear layer to its integer kernel.
namespace stepgrad::detail {

/// What the operands' shapes determine.
struct ProductSizes {
  int64_t channels() const { return output[channel_axis]; }

  kernels::ConvGeometry geometry;  ///< If transposed, of the convolution whose gradient this is.
  int64_t images;
  Shape output;
  int channel_axis;  ///< Of the input and the output alike.
  bool transposed = false;
};

/// Whether both operands are coded so that their sum is exact: integers without offsets, one step
/// for the input, and one for the weight or for each of its output channels, in formats whose
/// largest sum fits 32 bits.
bool sums_exactly(const ProductSizes& sizes, const ValueType& x, const ValueType& weight);

/// The input's step times the weight's, for each output channel.
std::vector<float> multipliers(const ProductSizes& sizes, float input_step, const Grid& weight);

/// Any product as a convolution that is not transposed, with its weight's codes less their zeros.
struct PlainConv {
  kernels::IntegerConvSpec spec;
  Tensor levels;
};
PlainConv plain_conv(const ProductSizes& sizes, const Grid& input, const Coded& weight);

/// As kernels::sums_apart.
bool sums_apart(const ProductSizes& sizes, const Grid& input);

std::unique_ptr<kernels::IntegerConv> pack_weight(const ProductSizes& sizes, const Grid& input,
                                                  const Coded& weight);

}  // namespace stepgrad::detail
