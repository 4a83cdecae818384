#pragma once

#include <vector>

#include "core/kernels/numbers.hpp"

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

// Images of `shape` [N, C, H, W] are channels-last here.

/// An average adds its window in row-major order, then divides once.
void pool(Pooling pooling, const Shape& shape, const Numbers& x, const Windows& windows,
          float* pooled);
/// A maximum's gradient goes to its first occurrence in `x`. An average needs no `x`.
void pool_gradient(Pooling pooling, const Shape& shape, const Numbers& x, const Windows& windows,
                   const Numbers& dy, const Results& dx);

/// The greatest integer code of each window.
void max_pool_codes(const Shape& shape, const Numbers& codes, const Windows& windows,
                    std::byte* greatest);

/// The average of integer codes from the exact total of their levels, so that it does not depend on
/// the order of its terms. The lattices below have no offset.
inline float average_of(float total, float count, float step) { return total / count * step; }

/// Of each window of [N, C, H, W].
Tensor average_codes(const Lattice& lattice, const Tensor& codes, const Windows& windows);
/// Over distinct `axes`, which stay with size 1.
Tensor average_codes(const Lattice& lattice, const Tensor& codes, const std::vector<int>& axes);
/// From [images, pixels, channels] to [images, channels], on the calling thread.
void average_codes(const Lattice& lattice, const std::byte* codes, int64_t images, int64_t pixels,
                   int64_t channels, float* means);

}  // namespace stepgrad::detail::kernels
