#pragma once

#include "autograd/graph.hpp"

namespace stepgrad::quant {

using detail::Graph;

/// In place of a node, a value or a buffer.
constexpr int kNone = Graph::kAbsent;

/// A graph that knows who makes and who reads each value.
class LinkedGraph {
 public:
  explicit LinkedGraph(Graph unlinked) : graph(std::move(unlinked)) { link(); }

  /// Works the links out anew, after a change to the graph.
  void link();

  /// Whether a value depends on the inputs.
  bool varies(int value) const { return value != kNone && varies_[value]; }
  bool is_output(int value) const { return is_output_[value]; }
  /// Whether all operands of a node but the first are constants or absent.
  bool only_first_varies(int node) const;
  /// The one node that reads a value, if it does so once and the value is no output; else kNone.
  int only_consumer(int value) const;
  /// By value, the constants that the graph holds.
  Tensors stored_constants() const;

  Graph graph;
  std::vector<int> producer;                ///< By value: a node, or kNone.
  std::vector<std::vector<int>> consumers;  ///< By value: nodes, once for each use.

 private:
  std::vector<bool> varies_;
  std::vector<bool> is_output_;
};

/// A node's operands out of a list by value; absent ones are undefined.
template <class T>
std::vector<T> operands_of(const Graph::Node& node, const std::vector<T>& by_value) {
  std::vector<T> operands;
  operands.reserve(node.inputs.size());
  for (const int input : node.inputs) operands.push_back(input == kNone ? T() : by_value[input]);
  return operands;
}

}  // namespace stepgrad::quant
