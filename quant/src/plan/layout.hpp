#pragma once

#include "core/tensor_impl.hpp"

namespace stepgrad::quant {

/// How the elements of a value lie in dense memory.
struct Layout {
  Shape shape;
  detail::Order order;
};

Layout row_major_layout(const Shape& shape);
/// Row-major too if the shape has no channels.
Layout channels_last_layout(const Shape& shape);
/// Whether the elements of both, counted in row-major order, lie alike.
bool lie_alike(const Layout& a, const Layout& b);

}  // namespace stepgrad::quant
