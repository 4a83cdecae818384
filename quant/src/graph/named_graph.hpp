#pragma once

#include "autograd/graph.hpp"

namespace stepgrad::detail {

/// What a GraphLayer is made from: a float graph, and what the world outside calls its ends.
///
/// Inputs have their dtype and shape, with -1 for a free batch. A convolution, linear or BatchNorm
/// node whose other operands are constants becomes a child at the node's `layer`, made unique if
/// need be. Any other float constant of finite values becomes a parameter under its name,
/// unless that starts with Graph::kConstantName.
struct NamedGraph {
  Graph graph;
  std::vector<std::string> input_names = {};  ///< For ONNX; empty for the export's usual names.
  std::vector<std::string> output_names = {};
};

}  // namespace stepgrad::detail
