#pragma once

#include <algorithm>
#include <cmath>
#include <span>

#include "core/tensor_impl.hpp"

namespace stepgrad::quant {

/// Whether a tensor is float32 and has a NaN among its elements.
inline bool holds_nan(const Tensor& values) {
  if (values.dtype() != DType::Float32) return false;
  const std::span all(detail::data(values), values.numel());
  return std::ranges::any_of(all, [](float value) { return std::isnan(value); });
}

}  // namespace stepgrad::quant
