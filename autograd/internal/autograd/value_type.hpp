#pragma once

#include <optional>
#include <vector>

#include "core/formats.hpp"
#include "core/tensor_impl.hpp"

namespace stepgrad::detail {

/// What is known of a value without its elements. It reads like the tensor that it stands for.
class ValueType {
 public:
  /// The type of an absent operand, whose dtype and shape are errors.
  ValueType() = default;
  ValueType(DType dtype, Shape shape, std::optional<GridKind> grid = std::nullopt)
      : coded(grid), defined_(true), dtype_(dtype), shape_(std::move(shape)) {}
  ValueType(const Tensor& x);

  bool defined() const { return defined_; }
  DType dtype() const { return checked().dtype_; }
  const Shape& shape() const { return checked().shape_; }
  int rank() const { return static_cast<int>(shape().size()); }
  int64_t size(int axis) const { return shape()[wrap_axis("size", axis, rank())]; }
  int64_t numel() const { return detail::numel(shape()); }
  /// Whether it is held as the codes that products, moves and poolings work on.
  bool has_plain_codes() const { return coded && coded->suits_products(); }

  /// Set if the floats are sure to be held as codes; see Coded.
  std::optional<GridKind> coded;

 private:
  const ValueType& checked() const;

  bool defined_ = false;
  DType dtype_ = DType::Float32;
  Shape shape_;
};

using Types = std::vector<ValueType>;

inline Types types_of(const Tensors& tensors) { return {tensors.begin(), tensors.end()}; }

}  // namespace stepgrad::detail
