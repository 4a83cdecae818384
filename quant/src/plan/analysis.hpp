#pragma once

#include "autograd/graph.hpp"
#include "plan/limits.hpp"

namespace stepgrad::quant {

using detail::Graph;

/// In place of a node, a value or a buffer.
constexpr int kNone = Graph::kAbsent;

/// A graph that has been checked against its ops and the limits, without running it.
class Analysis {
 public:
  /// `largest_value` is the most elements that a value is said to have for one sample.
  Analysis(Graph traced, int64_t largest_value);

  /// Runs a node on its operands, which are by value in one list or the other.
  Tensor run(int node, const Tensors& constants, const Tensors& varying) const;
  /// Computes those of `values` that follow from constants alone, and all that they need.
  void fold(Tensors& constants, std::vector<int> values) const;
  /// The settled grid of a node that has one, for values of that shape; throws if it varies.
  Grid grid_of(int node, const Tensors& constants, const Shape& shape) const;
  /// By value, the constants that the graph holds.
  Tensors stored_constants() const;

  /// Whether a value depends on the inputs.
  bool varies(int value) const { return value != kNone && varies_[value]; }
  /// Whether all operands of a node but the first are constants or absent.
  bool only_first_varies(int node) const;
  /// The one node that reads a value, if it does so once and the value is no output; else kNone.
  int only_consumer(int value) const;

  Graph graph;  ///< With the dtype and shape of every value.
  Limits limits;
  std::vector<std::shared_ptr<const detail::Op>> ops;  ///< By node.
  std::vector<detail::LayerPath> paths;                ///< By node.
  std::vector<int> producer;                           ///< By value: a node, or kNone.
  std::vector<std::vector<int>> consumers;             ///< By value: nodes, once for each use.
  bool samples_are_independent = true;                 ///< Whether a batch may be run in pieces.
  /// Whether the work on constants that a plan needs is in proportion to the stored tensors.
  bool plans_quickly = true;

 private:
  void link();

  std::vector<bool> varies_;
  std::vector<bool> is_output_;
};

}  // namespace stepgrad::quant
