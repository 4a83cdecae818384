#pragma once

#include <vector>

#include "core/tensor_impl.hpp"

namespace stepgrad::detail::kernels {

/// The input positions begin, begin + step, ... below end that one output position covers.
struct Window {
  int64_t begin;
  int64_t end;
  int64_t divisor;  ///< This axis's share of an average's denominator.
};

/// Any pooling, adaptive or padded, as a window for each output row and column.
struct Windows {
  std::vector<Window> rows;
  std::vector<Window> columns;
  int64_t row_step = 1;
  int64_t column_step = 1;
};

enum class Pooling : uint8_t { Max, Average };

/// An average adds its window in row-major order, then divides once.
Tensor pool(Pooling pooling, const Tensor& x, const Windows& windows);
/// A maximum's gradient goes to its first occurrence. An average needs `shape` but no `x`.
Tensor pool_gradient(Pooling pooling, const Shape& shape, const Tensor& x, const Windows& windows,
                     const Tensor& grad);

}  // namespace stepgrad::detail::kernels
