#pragma once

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

inline Shape resized(Shape shape, int axis, int64_t size) {
  shape[axis] = size;
  return shape;
}

}  // namespace stepgrad::detail::kernels
