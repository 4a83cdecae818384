#pragma once

#include "core/tensor_impl.hpp"

namespace stepgrad::detail::kernels {

enum class Reduction : uint8_t { Sum, Min, Max };

/// The partial results that a reduction keeps side by side.
constexpr int64_t kStrands = 16;

/// Reduces over distinct `axes`, which stay with size 1. NaN propagates. The order in which terms
/// meet follows from their row-major positions along those axes alone, so no bit of the result
/// depends on the layout, the other axes, the threads or the length of the CPU's vectors.
Tensor reduce(Reduction reduction, const Tensor& x, const std::vector<int>& axes);

/// Sums away the axes along which `shape` was broadcast to the shape of `x`.
Tensor sum_to(const Tensor& x, const Shape& shape);

/// The first index of the maximum along `axis`, which stays with size 1.
Tensor argmax(const Tensor& x, int axis);

}  // namespace stepgrad::detail::kernels
