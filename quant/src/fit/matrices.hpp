#pragma once

#include <span>

#include "autograd/integer_product.hpp"

// Any product as matrices: in each of G groups, O outputs are a weight [O, K] times a patch of K
// inputs. A patch runs through the kernel's taps, and within a tap through the group's channels.
namespace stepgrad::quant {

/// A tensor in a weight's shape as [G, O, K], row-major.
Tensor as_matrices(const Tensor& weight, const detail::ProductSizes& sizes);
/// The inverse.
Tensor as_weight(const Tensor& matrices, const detail::ProductSizes& sizes, const Shape& shape);

/// The patches in one call: one for each sample and position of the output.
int64_t patch_count(const detail::ProductSizes& sizes);

/// Some of an input's patches as [G, count, K].
Tensor patches_at(const Tensor& input, const detail::ProductSizes& sizes,
                  std::span<const int64_t> places);
/// What a tensor in the output's shape has there, as [G, count, O].
Tensor outputs_at(const Tensor& output, const detail::ProductSizes& sizes,
                  std::span<const int64_t> places);

}  // namespace stepgrad::quant
