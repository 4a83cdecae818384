#pragma once

#include <algorithm>
#include <utility>

#include "core/tensor_impl.hpp"

namespace stepgrad::detail::kernels {

/// A tensor's memory as [outer, size of the axis, inner].
struct Slabs {
  Slabs(const Tensor& x, int axis) {
    bool behind = false;
    for (const int other : order_of(x)) {
      if (other != axis) (behind ? inner : outer) *= x.size(other);
      behind |= other == axis;
    }
  }
  int64_t outer = 1;
  int64_t inner = 1;
};

/// An order in which a tensor is [outer, the reduced axes as they are listed, inner]. They gather
/// at the outermost of them, so it is the tensor's own if they lie so already.
struct ReducedAxes {
  ReducedAxes(const Tensor& x, const Order& axes) : order(order_of(x)), result_shape(x.shape()) {
    const auto is_reduced = [&](int axis) { return std::ranges::count(axes, axis) > 0; };
    const auto place = std::ranges::find_if(order, is_reduced) - order.begin();
    std::erase_if(order, is_reduced);
    for (int64_t i = 0; i < std::ssize(order); ++i) (i < place ? outer : inner) *= x.size(order[i]);
    order.insert(order.begin() + place, axes.begin(), axes.end());
    for (const int axis : axes) length *= std::exchange(result_shape[axis], 1);
  }

  Order order;
  Shape result_shape;
  int64_t outer = 1;
  int64_t length = 1;
  int64_t inner = 1;
};

inline Shape resized(Shape shape, int axis, int64_t size) {
  shape[axis] = size;
  return shape;
}

}  // namespace stepgrad::detail::kernels
