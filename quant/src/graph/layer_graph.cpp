#include "graph/layer_graph.hpp"

#include <algorithm>

namespace stepgrad::detail {

using quant::kNone;
using quant::operands_of;

namespace {

ValueType declared_type(const Graph::Value& value, int64_t batch) {
  Shape shape = value.shape;
  std::ranges::replace(shape, -1, batch);
  return {value.dtype, shape};
}

// Users' ops cannot tell their types, but they come only from a Model, which has noted them.
Types types_at(const LayerGraph& all, int64_t batch) {
  const Graph& graph = all.graph;
  Types types;
  for (const Graph::Value& value : graph.values) types.emplace_back(value.constant);
  for (const int input : graph.inputs) types[input] = declared_type(graph.values[input], batch);
  for (size_t index = 0; index < graph.nodes.size(); ++index) {
    const Graph::Node& node = graph.nodes[index];
    const PathScope scope(all.runners[index].path);
    const ValueType result = all.runners[index].op->infer(operands_of(node, types));
    types[node.output] =
        result.defined() ? result : declared_type(graph.values[node.output], batch);
  }
  return types;
}

}  // namespace

LayerGraph::LayerGraph(Graph traced) : LinkedGraph(std::move(traced)) {
  for (const Graph::Node& node : graph.nodes) {
    const PathScope scope(node.path());
    runners.push_back({make_op(node), {}, node.path()});
  }
  const Types two = types_at(*this, 2);
  const Types three = types_at(*this, 3);
  for (size_t id = 0; id < graph.values.size(); ++id) {
    if (!two[id].defined()) continue;
    graph.values[id].dtype = two[id].dtype();
    graph.values[id].shape = shared_sizes(two[id].shape(), three[id].shape());
  }
  for (size_t index = 0; index < runners.size(); ++index)
    runners[index].traits = runners[index].op->traits(operands_of(graph.nodes[index], two));
}

nn::Child LayerGraph::input_quanter(int node) const {
  const nn::Child product = runners[node].child.value_or(nn::Child());
  const auto* quanted = dynamic_cast<const quant::QuantedProduct*>(product.get().get());
  nn::Child own = quanted != nullptr ? quanted->quanter_slots()[0].child : nn::Child();
  const auto stub = stub_before.find(graph.nodes[node].output);
  if (own || stub == stub_before.end() || !stub->second) return own;
  return stub->second.as<quant::Stub>().quanter;
}

void LayerGraph::prune() {
  const std::vector<bool> needed = needed_values(graph);
  const auto runs = [&](const Graph::Node& node) {
    return needed[node.output] && !graph.values[node.output].constant.defined();
  };
  std::vector<Runner> kept;
  for (size_t index = 0; index < runners.size(); ++index) {
    if (runs(graph.nodes[index])) kept.push_back(std::move(runners[index]));
  }
  runners = std::move(kept);
  std::erase_if(graph.nodes, [&](const Graph::Node& node) { return !runs(node); });
  for (size_t id = 0; id < needed.size(); ++id) {
    if (!needed[id]) graph.values[id].constant = {};
  }
  link();
}

}  // namespace stepgrad::detail
