#pragma once

#include <stepgrad/quant/graph_layer.hpp>

#include "graph/linked_graph.hpp"

namespace stepgrad::detail {

/// The inside of a GraphLayer. Its graph has every value's type, and the layer's own tensors as
/// its constants.
struct LayerGraph : quant::LinkedGraph {
  /// A node runs as its child if it has one, and otherwise as its op.
  struct Runner {
    std::shared_ptr<const Op> op;
    Traits traits;  ///< For operands in float.
    LayerPath path;
    std::optional<nn::Child> child = std::nullopt;
    bool is_product = false;  ///< Whether that is a convolution or a linear layer.
  };

  /// A Stub, which is the child of a node of its own.
  struct Placed {
    nn::Child stub;
    std::vector<int> products;  ///< The results of those that read its codes, perhaps after moves.
  };

  explicit LayerGraph(Graph traced);

  static std::shared_ptr<quant::GraphLayer> make_layer(NamedGraph graph);
  static LayerGraph& of(const quant::GraphLayer& layer) { return *layer.graph_; }
  static void add_parameter(quant::GraphLayer& layer, const std::string& name,
                            const Tensor& values) {
    layer.parameter(name, values);
  }

  bool is_product(int node) const { return runners[node].is_product; }
  /// The slot of the quanter that a product's input has passed last; it may be empty.
  nn::Child input_quanter(int node) const;
  /// Drops the nodes that no output needs, and the constants that nothing then reads.
  void prune();

  std::vector<Runner> runners;  ///< By node.
  std::vector<Placed> placed;
  std::map<int, nn::Child> stub_before;  ///< By the result of a product that reads a Stub.
  bool is_placed = false;
  std::map<std::string, std::string> interface;  ///< Under the keys of quant::Interface.
};

/// Makes the products and BatchNorms of a layer's graph its children, and whatever else can be
/// learned its parameters.
void add_children(quant::GraphLayer& layer);

}  // namespace stepgrad::detail
