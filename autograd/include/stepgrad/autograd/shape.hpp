#pragma once

#include <cstdint>
#include <vector>

#include <stepgrad/core/tensor.hpp>

namespace stepgrad {

/// The same elements in another shape, where one size may be -1; it may share memory with `x`.
Tensor reshape(const Tensor& x, const Shape& shape);
/// Merges the axes from `first` to `last` into one.
Tensor flatten(const Tensor& x, int first = 0, int last = -1);
/// Adds an axis of size 1.
Tensor unsqueeze(const Tensor& x, int axis);
/// Drops an axis of size 1.
Tensor squeeze(const Tensor& x, int axis);
/// Reorders the axes without a copy; `permute(nhwc, {0, 3, 1, 2})` brings in NHWC images.
Tensor permute(const Tensor& x, const std::vector<int>& axes);
/// Swaps two axes without a copy.
Tensor transpose(const Tensor& x, int a, int b);
/// A copy of Python's `x[begin:end:step]` along an axis, for a positive step.
Tensor slice(const Tensor& x, int axis, int64_t begin, int64_t end = INT64_MAX, int64_t step = 1);
/// A copy broadcast to `shape`, where -1 keeps a size.
Tensor expand(const Tensor& x, const Shape& shape);
/// Joins tensors along an axis.
Tensor concat(const Tensors& parts, int axis = 0);

/// What lies beyond an edge: a constant, the mirror image, the edge value, or the other side.
enum class PaddingMode : uint8_t { Zeros, Reflect, Replicate, Circular };

/// How `pad` fills; `value` takes the place of zero in the Zeros mode.
struct PadOptions {
  PaddingMode mode = PaddingMode::Zeros;
  float value = 0;
};

/// Pads by (before, after) pairs that start at the last axis, as PyTorch's; negative amounts crop.
Tensor pad(const Tensor& x, const std::vector<int64_t>& amounts, PadOptions options = {});

/// Converts the elements; floats become integers by truncation, saturating.
Tensor cast(const Tensor& x, DType dtype);
/// A copy that gradients pass through.
Tensor clone(const Tensor& x);

}  // namespace stepgrad
