#pragma once

#include "graph/linked_graph.hpp"
#include "plan/limits.hpp"

namespace stepgrad::quant {

/// A graph that has been checked against its ops and the limits, without running it. It has
/// the dtype and shape of every value.
class Analysis : public LinkedGraph {
 public:
  /// `largest_value` is the most elements that a value is said to have for one sample.
  Analysis(Graph traced, int64_t largest_value);

  /// Runs a node on its operands, which are by value in one list or the other.
  Tensor run(int node, const Tensors& constants, const Tensors& varying) const;
  /// Computes those of `values` that follow from constants alone, and all that they need.
  void fold(Tensors& constants, std::vector<int> values) const;
  /// The settled grid of a node that has one, for values of that shape; throws if it varies.
  Grid grid_of(int node, const Tensors& constants, const Shape& shape) const;
  /// Whether a batch may be run in pieces.
  bool samples_are_independent() const { return first_mixed == kNone; }

  Limits limits;
  std::vector<std::shared_ptr<const detail::Op>> ops;  ///< By node.
  std::vector<detail::LayerPath> paths;                ///< By node.
  /// The first varying value or output whose rows are not each of one sample alone, if any.
  int first_mixed = kNone;
  /// Whether the work on constants that a plan needs is in proportion to the stored tensors.
  bool plans_quickly = true;
};

/// What exports call a node: its layer, or its op if it is in none.
inline const std::string& layer_or_op(const Graph::Node& node) {
  return node.layer.empty() ? node.op : node.layer;
}

}  // namespace stepgrad::quant
