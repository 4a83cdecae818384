#pragma once

#include "graph/layer_graph.hpp"

namespace stepgrad::quant {

/// Where a graph needs quanters so that all that can work on codes gets codes.
struct Placement {
  struct Readers {
    std::vector<int> direct;    ///< The nodes that take the codes instead; any others keep floats.
    std::vector<int> products;  ///< Those that the codes reach, perhaps after moves.
  };

  explicit Placement(const detail::LayerGraph& all);

  std::map<int, Readers> values;  ///< Those to quantize.
  /// The averaging nodes that then read codes.
  std::vector<int> averages;
};

}  // namespace stepgrad::quant
