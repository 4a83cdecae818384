#pragma once

#include <optional>

#include "autograd/op.hpp"

namespace stepgrad::quant {

/// The axis of `to` that an axis of `from` becomes in a reshape, unless it is split or merged: the
/// first of the same size with as many elements behind it.
inline std::optional<int> reshaped_axis(const Shape& from, const Shape& to, int axis) {
  const auto behind = [](const Shape& shape, int at) {
    return detail::Traits::count(Shape(shape.begin() + at + 1, shape.end()));
  };
  for (int other = 0; other < std::ssize(to); ++other) {
    if (to[other] == from[axis] && behind(to, other) == behind(from, axis)) return other;
  }
  return std::nullopt;
}

}  // namespace stepgrad::quant
