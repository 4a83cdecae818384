#pragma once

#include <span>

#include "core/tensor_impl.hpp"

// Kernels that move elements of any dtype without computing on them.
namespace stepgrad::detail::kernels {

/// Copies a block of `shape` between two strided arrays; a source stride of 0 repeats.
void copy_strided(const Shape& shape, size_t element_size, const std::byte* from,
                  const Shape& from_strides, std::byte* to, const Shape& to_strides);

/// The same values in `order`; copied only if they lie differently.
Tensor to_order(const Tensor& x, const Order& order);
Tensor to_row_major(const Tensor& x);
Tensor to_channels_last(const Tensor& x);

/// A view, or a copy if the memory is not row-major.
Tensor reshape(const Tensor& x, const Shape& shape);
Tensor permute(const Tensor& x, const Order& axes);

/// The strides that read `x` as if it had the broadcast `shape`.
Shape broadcast_strides(const Tensor& x, const Shape& shape);
Tensor broadcast_to(const Tensor& x, const Shape& shape, const Order& order);

/// `count` indices for `take`, `step` apart from `first` on; -1 for those outside [0, size).
Shape positions(int64_t size, int64_t first, int64_t count, int64_t step = 1);
/// out[.., i, ..] = x[.., indices[i], ..] along `axis`; an index of -1 gives `fill`.
Tensor take(const Tensor& x, int axis, std::span<const int64_t> indices, double fill = 0);
/// The gradient of `take`: sums slices of `grad` into `size` places.
Tensor take_gradient(const Tensor& grad, int axis, std::span<const int64_t> indices, int64_t size);
Tensor concat(const Tensors& parts, int axis);

Tensor cast(const Tensor& x, DType dtype);

}  // namespace stepgrad::detail::kernels
