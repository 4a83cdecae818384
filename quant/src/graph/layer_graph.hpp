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
  };

  /// A Stub that quantizes a value for all the nodes that read it.
  struct Placed {
    nn::Child stub;
    std::vector<int> products;  ///< The results of those that read it, perhaps after moves.
  };

  explicit LayerGraph(Graph traced);

  static LayerGraph& of(const quant::GraphLayer& layer) { return *layer.graph_; }
  static void set_setting(quant::GraphLayer& layer, const std::string& name, std::string value) {
    layer.set_setting(name, std::move(value));
  }
  static void add_parameter(quant::GraphLayer& layer, const std::string& name,
                            const Tensor& values) {
    layer.parameter(name, values);
  }

  /// Whether a node is a convolution or a linear layer that runs as a child.
  bool is_product(int node) const { return runners[node].child && !runners[node].traits.stage; }
  /// Drops the nodes that no output needs, and the constants that nothing then reads.
  void prune();

  std::vector<Runner> runners;   ///< By node.
  std::map<int, Placed> placed;  ///< By value.
};

/// Makes the products and BatchNorms of a layer's graph its children, and whatever else can be
/// learned its parameters.
void add_children(quant::GraphLayer& layer);

}  // namespace stepgrad::detail
