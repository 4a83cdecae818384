#pragma once

#include <vector>

#include "fit/moments.hpp"

namespace stepgrad::quant {

/// The least-squares problem of one weight. All its tensors are matrices [G, O, K], row-major.
class Solver {
 public:
  /// Throws if the moments, which must outlive this, are not finite.
  Solver(const Moments& moments, const Tensor& weight);
  Solver(const Solver&) = delete;
  Solver& operator=(const Solver&) = delete;
  ~Solver();

  /// The real weight that does best on the quantized inputs, held near the float one by damping.
  const Tensor& ideal() const { return ideal_; }

  struct Rounded {
    Tensor values;
    std::vector<double> errors;  ///< What the elements of each step add to the squared error.
  };
  /// Rounds that to a settled grid, column by column, with the columns still to come making up for
  /// each error. `steps` is int32 and says which step each element has.
  Rounded round(const Grid& grid, const Tensor& steps) const;
  /// Moves single elements of rounded values to other codes wherever that lowers the error.
  Tensor polish(const Tensor& values, const Grid& grid, const Tensor& steps) const;

 private:
  class Part;
  std::vector<Part> parts_;
  Tensors errors_;  // Of each block: what is left once the rows have their gains.
  Tensor ideal_;
};

}  // namespace stepgrad::quant
