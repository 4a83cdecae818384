#include "plan/layout.hpp"

#include <algorithm>
#include <functional>

namespace stepgrad::quant {

using namespace detail;

namespace {

// The stride and size of each axis that is longer than 1; nothing if that is row-major.
std::vector<std::pair<int64_t, int64_t>> signature(const Layout& layout) {
  const Shape strides = strides_for(layout.shape, layout.order);
  std::vector<std::pair<int64_t, int64_t>> axes;
  for (size_t axis = 0; axis < strides.size(); ++axis) {
    if (layout.shape[axis] > 1) axes.emplace_back(strides[axis], layout.shape[axis]);
  }
  if (std::ranges::is_sorted(axes, std::greater())) axes.clear();
  return axes;
}

}  // namespace

Layout row_major_layout(const Shape& shape) {
  return {shape, row_major(static_cast<int>(shape.size()))};
}

Layout channels_last_layout(const Shape& shape) {
  if (shape.size() < 2) return row_major_layout(shape);
  return {shape, innermost(1, static_cast<int>(shape.size()))};
}

bool lie_alike(const Layout& a, const Layout& b) { return signature(a) == signature(b); }

}  // namespace stepgrad::quant
