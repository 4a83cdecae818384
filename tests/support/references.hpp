#pragma once

#include <functional>
#include <vector>

#include <stepgrad/core/grid.hpp>

#include "core/kernels/conv.hpp"

// Slow and plain statements of what the kernels compute. All indices are row-major.
namespace stepgrad::testing {

/// The coordinates of element `index`.
Shape coordinates(int64_t index, const Shape& shape);
/// The element at these coordinates, where missing axes and those of size 1 broadcast.
int64_t index_of(const Shape& at, const Shape& shape);
/// The index of the step that an element of a tensor of this shape has.
int64_t step_index(int64_t element, const Shape& shape, const Granularity& granularity);

/// A float32 tensor of values that were worked out in double.
Tensor rounded(const std::vector<double>& values, const Shape& shape);

/// Calls visit(input, weight, output) with the indices of every product in a convolution.
void for_each_product(const detail::kernels::ConvGeometry& geometry, int64_t images,
                      const std::function<void(int64_t, int64_t, int64_t)>& visit);

/// Quantization and the closed form of LSQ+'s gradients, before the factor g.
struct PlainQuantization {
  PlainQuantization(const Tensor& x, const Grid& grid, const Tensor& dy);

  Tensor codes;  ///< As float32.
  Tensor values;
  Tensor dx;
  Tensor step;     ///< For each step, the sum of dy * (round(v) - v inside, the bound outside).
  Tensor outside;  ///< For each step, the sum of dy outside.
};

}  // namespace stepgrad::testing
