#pragma once

#include <optional>

#include "autograd/coded.hpp"

namespace stepgrad::quant::onnx {

/// Without VNNI, x86 kernels add two uint8 x int8 products in a saturating int16, which holds them
/// only for weights up to this. Their uint8 x uint8 kernels are exact.
constexpr float kSafeWeight = 64;

/// What an integer kernel computes with: (sum + bias) * input step * scale, per output channel.
struct IntegerOperands {
  Tensor codes;  ///< [channels, rest]: whole numbers around 0, in floats.
  Tensor scales;
  Tensor bias = {};  ///< int32.
};

/// A weight times an optional gain per channel; nothing unless its codes fit in [-half, half).
std::optional<IntegerOperands> integer_weight(const detail::Coded& weight, const Tensor& gain,
                                              float half);

/// Adds a bias, rescaling the weight to suit it. `output` is the grid that the result is rounded
/// to, if any; the weight comes back as it is if an integer bias would miss by a step of that.
IntegerOperands with_bias(const IntegerOperands& weight, float input_step, const Tensor& bias,
                          const std::optional<Grid>& output);

}  // namespace stepgrad::quant::onnx
