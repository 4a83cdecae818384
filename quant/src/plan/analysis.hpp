#pragma once

#include "autograd/graph.hpp"

namespace stepgrad::quant {

/// A graph that has been checked by running it, with all that the engine and the exports ask of it.
class Analysis {
 public:
  using Graph = detail::Graph;
  static constexpr int kNone = -1;

  explicit Analysis(Graph traced);

  /// Runs a node, given the values that vary by their ids; errors name its layer.
  Tensor run(int node, const Tensors& values) const;
  /// The constants, with arbitrary inputs of that batch size.
  Tensors start(int64_t batch) const;
  /// Every value of a run on arbitrary inputs. Quantized values come with their codes (Coded).
  Tensors rehearse(int64_t batch) const;

  /// Whether a value depends on the inputs.
  bool varies(int value) const { return value != Graph::kAbsent && !constants[value].defined(); }
  /// Whether all operands of a node but the first are constants or absent.
  bool only_first_varies(int node) const;
  /// The settled grid of a quantize, dequantize or fake_quantize node; throws if it varies.
  Grid grid_of(int node) const;
  /// The one node that reads a value, if it does so once and the value is no output; else kNone.
  int only_consumer(int value) const;

  Graph graph;                                         ///< With the dtype and shape of every value.
  std::vector<std::shared_ptr<const detail::Op>> ops;  ///< By node.
  Tensors constants;                        ///< By value; what follows from constants is one too.
  std::vector<int> producer;                ///< By value: a node, or kNone.
  std::vector<std::vector<int>> consumers;  ///< By value: nodes, once for each use.
  bool samples_are_independent = true;      ///< Whether a batch may be run in pieces.

 private:
  Tensors operands_of(int node, const Tensors& values) const;
};

}  // namespace stepgrad::quant
