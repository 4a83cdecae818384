#pragma once

#include "fit/solver.hpp"

namespace stepgrad::quant {

/// The grid, the codes and the shifts of one weight, from the moments of its products.
class WeightFit {
 public:
  WeightFit(const QuantizedWeight& weight, Moments moments);

  /// The grid of that kind on which the error is least.
  Grid best_grid(const Spec& spec) const;
  /// The weight's values on a grid, in its own shape.
  Tensor values_on(const Grid& grid) const;
  /// Gives a variant such values, and the shifts that take up their mean error.
  void put(const Tensor& values, Variant& variant) const;
  /// The squared error that rounding to such values adds, over that of the float weight's nearest
  /// values on `grid`.
  double error_against_nearest(const Tensor& values, const Grid& grid) const;

 private:
  Tensor squared_error(const Tensor& difference) const;

  Tensor weight_;
  Moments moments_;
  Tensor matrices_;  // The float weight.
  Solver solver_;
  Tensor steps_;  // Which step each of their elements has.
};

}  // namespace stepgrad::quant
