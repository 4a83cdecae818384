#include "plan/analysis.hpp"

#include <algorithm>

#include <stepgrad/autograd/tape.hpp>
#include <stepgrad/core/random.hpp>

#include "core/budget.hpp"
#include "core/dtype_table.hpp"
#include "core/file_limits.hpp"
#include "core/kernels/layout.hpp"
#include "core/kernels/quantize.hpp"
#include "passes/places.hpp"

namespace stepgrad::quant {

using namespace detail;

namespace {

// Whether an op mixes samples although its result keeps the batch as axis 0.
bool mixes_samples(const Graph::Node& node, int64_t rank) {
  const auto number = [&](const char* name) { return std::get<int64_t>(node.attributes.at(name)); };
  if (!is_built_in(node.op)) return true;
  if (node.op == "batch_norm") return number("batch_statistics") != 0;
  if (node.op == "pad")
    return std::ssize(std::get<Shape>(node.attributes.at("amounts"))) == 2 * rank;
  if (node.op == "softmax" || node.op == "log_softmax" || node.op == "slice")
    return number("axis") == 0 || number("axis") == -rank;
  return false;
}

}  // namespace

Analysis::Analysis(Graph traced)
    : graph(std::move(traced)),
      producer(graph.values.size(), kNone),
      consumers(graph.values.size()) {
  for (const Graph::Value& value : graph.values) constants.push_back(value.constant);
  for (int index = 0; index < std::ssize(graph.nodes); ++index) {
    const Graph::Node& node = graph.nodes[index];
    const auto scope = naming(node.layer);
    ops.push_back(make_op(node));
    producer[node.output] = index;
    for (const int input : node.inputs) {
      if (input != Graph::kAbsent) consumers[input].push_back(index);
    }
    if (std::ranges::none_of(node.inputs, [&](int input) { return varies(input); })) {
      constants[node.output] = run(index, constants);
    }
  }

  std::vector<Shape> two;
  for (const Tensor& value : rehearse(2)) two.push_back(value.shape());
  const Tensors three = rehearse(3);
  for (int id = 0; id < std::ssize(graph.values); ++id) {
    Graph::Value& value = graph.values[id];
    value.dtype = three[id].dtype();
    value.shape = shared_sizes(two[id], three[id].shape());
    if (!varies(id)) continue;
    const int64_t rank = std::ssize(value.shape);
    samples_are_independent &=
        std::ranges::count(value.shape, -1) == 1 && two[id][0] == 2 && three[id].size(0) == 3 &&
        (producer[id] == kNone || !mixes_samples(graph.nodes[producer[id]], rank));
  }
  samples_are_independent &= std::ranges::all_of(graph.outputs, [&](int id) { return varies(id); });
}

Tensors Analysis::operands_of(int node, const Tensors& values) const {
  Tensors operands;
  operands.reserve(graph.nodes[node].inputs.size());
  for (const int input : graph.nodes[node].inputs) {
    const Tensors& source = varies(input) ? values : constants;
    operands.push_back(input == Graph::kAbsent ? Tensor() : source[input]);
  }
  return operands;
}

Tensor Analysis::run(int node, const Tensors& values) const {
  const NoGrad unrecorded;
  const auto scope = naming(graph.nodes[node].layer);
  const Tensors operands = operands_of(node, values);
  for (const Tensor& operand : operands) Budget::spend_on(operand);
  Tensor result = detail::apply(ops[node], operands);
  if (result.rank() > limits::kAxes) {
    fail(graph.nodes[node].op, "its result has {} axes, and the limit is {}", result.rank(),
         limits::kAxes);
  }
  return result;
}

Tensors Analysis::start(int64_t batch) const {
  Tensors values = constants;
  Generator random;
  for (const int input : graph.inputs) {
    Shape shape = graph.values[input].shape;
    shape[0] = batch;
    // Integers become 0 and 1: valid as labels and as codes, and with a range to take a step from.
    const DType dtype = graph.values[input].dtype;
    const float end = row_of(dtype).floating ? 1 : 2;
    values[input] = kernels::cast(random.uniform(shape, 0, end), dtype);
  }
  return values;
}

Tensors Analysis::rehearse(int64_t batch) const {
  const kernels::AnyValues arbitrary;
  Tensors values = start(batch);
  for (int node = 0; node < std::ssize(graph.nodes); ++node) {
    const int output = graph.nodes[node].output;
    if (varies(output)) values[output] = run(node, values);
  }
  return values;
}

bool Analysis::only_first_varies(int node) const {
  const std::vector<int>& inputs = graph.nodes[node].inputs;
  return std::none_of(inputs.begin() + 1, inputs.end(), [&](int input) { return varies(input); });
}

Grid Analysis::grid_of(int node) const {
  const Graph::Node& entry = graph.nodes[node];
  const auto scope = naming(entry.layer);
  if (!only_first_varies(node)) fail(entry.op, "its grid depends on the input");
  const Tensors operands = operands_of(node, constants);
  Grid grid{{}, {}, operands[1], operands[2], operands[3]};
  Fields::loading(entry.attributes)(grid.format, grid.granularity);
  return kernels::settle(entry.op, grid, graph.values[entry.output].shape);
}

int Analysis::only_consumer(int value) const {
  return consumers[value].size() == 1 && std::ranges::count(graph.outputs, value) == 0
             ? consumers[value][0]
             : kNone;
}

}  // namespace stepgrad::quant
