#pragma once

#include "core/tensor_impl.hpp"

// The layout kernels for values that may be coded. They move the codes instead of the floats
// wherever a grid still describes the result, so that a product behind them sums on integers.
namespace stepgrad::detail::moves {

Tensor reshape(const Tensor& x, const Shape& shape);
Tensor permute(const Tensor& x, const Order& axes);
/// An index of -1 gives a real 0.
Tensor take(const Tensor& x, int axis, const Shape& indices);
/// Broadcasts. The axes keep their order in memory, inside any new ones.
Tensor expand(const Tensor& x, const Shape& shape);

}  // namespace stepgrad::detail::moves
