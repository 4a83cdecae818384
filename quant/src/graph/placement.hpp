#pragma once

#include "graph/layer_graph.hpp"

namespace stepgrad::quant {

/// Where a graph needs quanters so that all that can work on codes gets codes.
struct Placement {
  explicit Placement(const detail::LayerGraph& all);

  /// The values to quantize, each with the product nodes that read it.
  std::map<int, std::vector<int>> values;
  /// The averaging nodes that then read codes.
  std::vector<int> averages;
};

}  // namespace stepgrad::quant
