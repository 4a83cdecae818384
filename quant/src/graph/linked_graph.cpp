#include "graph/linked_graph.hpp"

#include <algorithm>

namespace stepgrad::quant {

void LinkedGraph::link() {
  producer.assign(graph.values.size(), kNone);
  consumers.assign(graph.values.size(), {});
  varies_.assign(graph.values.size(), false);
  is_output_.assign(graph.values.size(), false);
  for (const int input : graph.inputs) varies_[input] = true;
  for (const int output : graph.outputs) is_output_[output] = true;
  for (int index = 0; index < std::ssize(graph.nodes); ++index) {
    const Graph::Node& node = graph.nodes[index];
    producer[node.output] = index;
    for (const int input : node.inputs) {
      if (input != kNone) consumers[input].push_back(index);
      if (varies(input)) varies_[node.output] = true;
    }
  }
}

bool LinkedGraph::only_first_varies(int node) const {
  const std::vector<int>& inputs = graph.nodes[node].inputs;
  return std::none_of(inputs.begin() + 1, inputs.end(), [&](int input) { return varies(input); });
}

int LinkedGraph::only_consumer(int value) const {
  return consumers[value].size() == 1 && !is_output_[value] ? consumers[value][0] : kNone;
}

Tensors LinkedGraph::stored_constants() const {
  Tensors constants(graph.values.size());
  std::ranges::transform(graph.values, constants.begin(), &Graph::Value::constant);
  return constants;
}

}  // namespace stepgrad::quant
