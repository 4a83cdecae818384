// Merges the graphs of two batch sizes. What both share holds for every batch.
#include <algorithm>
#include <set>

#include "autograd/recorder.hpp"

namespace stepgrad::detail {
namespace {

// Makes an `expand` to the batch size take that from the graph's input.
void expand_along_batch(Graph::Node& node, const Graph::Node& other, int input) {
  const Shape sizes = std::get<Shape>(node.attributes.at("shape"));
  const auto& others = std::get<Shape>(other.attributes.at("shape"));
  if (sizes.size() != others.size() || sizes[0] != kBatch || others[0] != kOtherBatch ||
      !std::equal(sizes.begin() + 1, sizes.end(), others.begin() + 1)) {
    fail("trace",
         "expand can take the batch size only as its first size; expand along axis 0 and permute, "
         "or leave the size 1 so that it broadcasts");
  }
  node.op = "expand_batch";
  node.attributes["shape"] = Shape(sizes.begin() + 1, sizes.end());
  node.inputs.push_back(input);
}

// Checks node `index` of `graph` against the other run, and frees its sizes from the batch's.
void reconcile(Graph& graph, const Graph& other, size_t index, std::set<int>& compared) {
  Graph::Node& node = graph.nodes[index];
  const PathScope scope(node.path());
  if (index >= other.nodes.size() || node.op != other.nodes[index].op ||
      node.inputs != other.nodes[index].inputs) {
    fail("trace", "from {} on, forward runs other ops when the batch size changes", node.op);
  }
  for (const int input : node.inputs) {
    if (input == Graph::kAbsent || !compared.insert(input).second) continue;
    if (same_values(graph.values[input].constant, other.values[input].constant)) continue;
    fail("trace",
         "an operand of {} with shape {} is random or depends on the batch size; make it from "
         "the input with tensor ops, or give it size 1 so that it broadcasts",
         node.op, to_string(graph.values[input].shape));
  }
  if (node.attributes == other.nodes[index].attributes) return;
  if (node.op == "expand") return expand_along_batch(node, other.nodes[index], graph.inputs[0]);
  const Shape shape =
      shared_sizes(graph.values[node.output].shape, other.values[node.output].shape);
  if (node.op != "reshape" || std::ranges::count(shape, -1) != 1) {
    fail("trace", "the arguments of {} depend on the batch size", node.op);
  }
  node.attributes["shape"] = shape;
}

}  // namespace

Shape shared_sizes(Shape a, const Shape& b) {
  for (size_t axis = 0; axis < a.size(); ++axis) {
    if (a.size() != b.size() || a[axis] != b[axis]) a[axis] = -1;
  }
  return a;
}

bool same_values(const Tensor& a, const Tensor& b) {
  if (!a.defined() || !b.defined()) return a.defined() == b.defined();
  return a.dtype() == b.dtype() && a.shape() == b.shape() &&
         std::ranges::equal(a.read_bytes(), b.read_bytes());
}

Graph for_any_batch(Graph graph, const Graph& other) {
  std::set<int> compared;
  for (size_t index = 0; index < graph.nodes.size(); ++index)
    reconcile(graph, other, index, compared);
  const auto same_output = [&](int a, int b) {
    return a == b && same_values(graph.values[a].constant, other.values[b].constant);
  };
  if (!std::ranges::equal(graph.outputs, other.outputs, same_output)) {
    fail("trace",
         "what forward returns is random or depends on the batch size other than through ops");
  }
  return graph;
}

}  // namespace stepgrad::detail
