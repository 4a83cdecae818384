#pragma once

#include <span>

#include "core/tensor_impl.hpp"

namespace stepgrad::detail::kernels {

/// A place along an axis, between two positions.
struct Between {
  int64_t low;
  int64_t high;
  float share;  ///< Of the value at `high`.
};

/// out[.., i, ..] = x[.., low, ..] * (1 - share) + x[.., high, ..] * share for `places[i]`, in the
/// memory order of `x`.
Tensor interpolate(const Tensor& x, int axis, std::span<const Between> places);
/// Its gradient for an axis of `size` positions.
Tensor interpolate_gradient(const Tensor& grad, int axis, std::span<const Between> places,
                            int64_t size);

}  // namespace stepgrad::detail::kernels
