#pragma once

#include <optional>

#include "core/kernels/numbers.hpp"

namespace stepgrad::detail {

/// A float tensor's values in the smallest form that they have, for kernels that read Numbers.
struct Held {
  /// The present values of `x`, lying in `order`.
  static Held of(const Tensor& x, const Order& order);
  /// Whether they are codes or bfloat16.
  static bool is_small(const Tensor& x);

  kernels::Numbers elements() const;

  Tensor numbers;
  std::optional<kernels::Lattice> lattice = std::nullopt;  ///< Set if they are codes.
};

/// A gradient from what a kernel has written. If that is bfloat16, floats are made only if
/// something reads them.
Tensor as_gradient(const Tensor& written);

}  // namespace stepgrad::detail
