#pragma once

#include <stepgrad/autograd/math.hpp>
#include <stepgrad/core/grid.hpp>

namespace stepgrad {

/// The gradients of `fake_quantize`.
struct FakeQuantizeOptions {
  /// LSQ's g, one or one per step, which multiplies the gradients of the grid's tensors.
  Operand gradient_scale = 1;
  /// Passes the gradient to every input value, clipped or not, and none to the grid.
  bool pass_through = false;
};

/// The codes of `x`, in the format's dtype; NaN is an error for integer formats.
Tensor quantize(const Tensor& x, const Grid& grid);

/// The values that `codes` stand for; it keeps them for the integer kernels, and has no gradient.
Tensor dequantize(const Tensor& codes, const Grid& grid);

/// `dequantize(quantize(x))` with LSQ+'s gradients for `x` and for the grid's tensors.
Tensor fake_quantize(const Tensor& x, const Grid& grid, FakeQuantizeOptions options = {});

}  // namespace stepgrad
