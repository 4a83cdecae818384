#pragma once

#include <functional>

#include "plan/plan.hpp"

namespace stepgrad::quant {

/// The nodes that make a value from codes on fixed grids.
struct Region {
  /// Goes back from `value` through nodes that `belongs` accepts. It gives up at any other, and on
  /// a region so long that planning would be out of proportion to the graph.
  Region(const Plan& plan, int value, const std::function<bool(int node)>& belongs);

  /// Runs the nodes on `values`, which are by value and hold the sources, and adds their results.
  /// Returns false if the region's own result has a NaN.
  bool run(const Plan& plan, Tensors& values) const;

  std::vector<int> sources;     ///< The values that are codes.
  std::vector<int> nodes;       ///< In order.
  std::optional<int> obstacle;  ///< The value at which it gave up.
};

/// A value on this grid for each of the `codes`, which count from the format's lowest.
Tensor on_grid(const Tensor& codes, const Grid& grid);

}  // namespace stepgrad::quant
