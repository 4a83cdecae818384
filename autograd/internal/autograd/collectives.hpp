#pragma once

#include <stepgrad/core/tensor.hpp>

// Differentiable steps between a value that all ranks hold alike and values that differ by rank.
// Each has the collective of its partner as its gradient. On one rank they do nothing.
namespace stepgrad::detail {

/// The same value, about to be used differently on each rank, so its gradients are summed.
Tensor fan_out(const Tensor& x);
/// The sum of the ranks' values.
Tensor fan_in(const Tensor& x);

/// This rank's share of the last axis.
Tensor scatter_features(const Tensor& x);
/// The ranks' shares of the last axis, joined.
Tensor gather_features(const Tensor& x);

}  // namespace stepgrad::detail
