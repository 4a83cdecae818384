#include "plan/analysis.hpp"

#include <algorithm>
#include <set>

#include <stepgrad/autograd/tape.hpp>

#include "plan/inference.hpp"

namespace stepgrad::quant {

using namespace detail;

// What holds at two batch sizes is taken to hold at all.
Analysis::Analysis(Graph traced, int64_t largest_value)
    : LinkedGraph(std::move(traced)), limits(Limits::for_model(largest_value)) {
  for (const Graph::Node& node : graph.nodes) {
    paths.push_back(node.path());
    const PathScope scope(paths.back());
    ops.push_back(make_op(node));
    if (const Fields fields = fields_of(*ops.back()); fields.longest_length > largest_value)
      fail(node.op, "attribute \"{}\" is larger than any value of the model", fields.longest_name);
  }

  Tensors constants = stored_constants();
  const Inference two(*this, 2, limits, constants);
  const Inference three(*this, 3, limits, constants);
  double stored_elements = 0;
  for (int id = 0; id < std::ssize(graph.values); ++id) {
    Graph::Value& value = graph.values[id];
    value.dtype = three.types[id].dtype();
    value.shape = shared_sizes(two.types[id].shape(), three.types[id].shape());
    if (value.constant.defined()) stored_elements += Traits::count(value.shape);
    const bool by_sample = varies(id) && std::ranges::count(value.shape, -1) == 1 &&
                           two.types[id].size(0) == 2 && three.types[id].size(0) == 3 &&
                           (producer[id] == kNone || !three.traits[producer[id]].mixes_samples);
    if (first_mixed == kNone && !by_sample && (varies(id) || is_output(id))) first_mixed = id;
  }
  // Independent samples count at 1 too, and then 1 and 2 take as much as 3.
  limits.expect_operations(three.operations + (samples_are_independent() ? three : two).operations);
  plans_quickly =
      three.operations_on_constants <= Traits::kPerElement * (0x1p25 + 8 * stored_elements);
}

Tensor Analysis::run(int node, const Tensors& constants, const Tensors& varying) const {
  const NoGrad unrecorded;
  const PathScope scope(paths[node]);
  Tensors operands;
  operands.reserve(graph.nodes[node].inputs.size());
  for (const int input : graph.nodes[node].inputs)
    operands.push_back(input == kNone ? Tensor() : (varies(input) ? varying : constants)[input]);
  return detail::apply(ops[node], operands);
}

void Analysis::fold(Tensors& constants, std::vector<int> values) const {
  std::set<int> nodes;
  while (!values.empty()) {
    const int value = values.back();
    values.pop_back();
    if (value == kNone || varies(value) || constants[value].defined()) continue;
    const std::vector<int>& inputs = graph.nodes[producer[value]].inputs;
    if (nodes.insert(producer[value]).second)
      values.insert(values.end(), inputs.begin(), inputs.end());
  }
  for (const int node : nodes) constants[graph.nodes[node].output] = run(node, constants, {});
}

Grid Analysis::grid_of(int node, const Tensors& constants, const Shape& shape) const {
  const Graph::Node& entry = graph.nodes[node];
  const PathScope scope(paths[node]);
  if (!only_first_varies(node)) fail(entry.op, "its grid depends on the input");
  const Tensors operands = operands_of(entry, constants);
  Grid grid{{}, {}, operands[1], operands[2], operands[3]};
  Fields loading(entry.attributes);
  loading(grid.format, grid.granularity);
  return kernels::settle(entry.op, grid, shape);
}

}  // namespace stepgrad::quant
