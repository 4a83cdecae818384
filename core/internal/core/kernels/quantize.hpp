#pragma once

#include <algorithm>
#include <limits>
#include <vector>

#include "core/kernels/lattice.hpp"

namespace stepgrad::detail::kernels {

/// Throws the error for a NaN that met an integer format, unless AnyValues will do. That and the
/// layer's path belong to the calling thread, so it must come after any `parallel_for`.
void refuse_nan();

/// While one lives, the calling thread runs ops on made-up values, only to learn their types.
class AnyValues {
 public:
  AnyValues();
  AnyValues(const AnyValues&) = delete;
  AnyValues& operator=(const AnyValues&) = delete;
  ~AnyValues();
};

/// The codes of `x` on a settled grid.
Tensor quantize(const Tensor& x, const Grid& grid);
/// The values of `codes` on a settled grid.
Tensor dequantize(const Tensor& codes, const Grid& grid);

/// How the values of one step lie against the ends of its grid.
struct Coverage {
  double above = 0;  ///< The count of those beyond the highest code.
  double below = 0;
  double nonzero = 0;
  float least = std::numeric_limits<float>::infinity();
  float most = -std::numeric_limits<float>::infinity();

  Coverage& operator+=(const Coverage& more) {
    above += more.above;
    below += more.below;
    nonzero += more.nonzero;
    least = std::min(least, more.least);
    most = std::max(most, more.most);
    return *this;
  }
};

struct QuantizeGradients {
  Tensor input;    ///< dy inside the grid's range, else 0.
  Tensor step;     ///< For each step, the sum of dy * (level - v inside, the bound outside).
  Tensor outside;  ///< For each step, the sum of dy outside.
  std::vector<Coverage> coverage;
};
QuantizeGradients quantize_gradients(const Tensor& x, const Grid& grid, const Tensor& grad);

}  // namespace stepgrad::detail::kernels
