#include "autograd/graph.hpp"

namespace stepgrad::detail {

std::vector<bool> needed_values(const Graph& graph) {
  std::vector<bool> needed(graph.values.size());
  for (const auto* list : {&graph.inputs, &graph.outputs}) {
    for (const int id : *list) needed[id] = true;
  }
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    if (!needed[node->output] || graph.values[node->output].constant.defined()) continue;
    for (const int input : node->inputs) {
      if (input != Graph::kAbsent) needed[input] = true;
    }
  }
  return needed;
}

}  // namespace stepgrad::detail
