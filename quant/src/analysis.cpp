#include "analysis.hpp"

#include <algorithm>

#include <stepgrad/autograd/tape.hpp>
#include <stepgrad/core/random.hpp>

#include "core/kernels/layout.hpp"
#include "core/kernels/quantize.hpp"
#include "places.hpp"

namespace stepgrad::quant {

using namespace detail;

namespace {

Tensors operands_of(const Graph::Node& node, const Tensors& values) {
  Tensors operands;
  operands.reserve(node.inputs.size());
  for (const int input : node.inputs)
    operands.push_back(input == Graph::kAbsent ? Tensor() : values[input]);
  return operands;
}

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

  const Tensors two = rehearse(2);
  const Tensors three = rehearse(3);
  for (int id = 0; id < std::ssize(graph.values); ++id) {
    Graph::Value& value = graph.values[id];
    value.dtype = two[id].dtype();
    value.shape = shared_sizes(two[id].shape(), three[id].shape());
    if (!varies(id)) continue;
    const int64_t rank = std::ssize(value.shape);
    samples_are_independent &=
        std::ranges::count(value.shape, -1) == 1 && two[id].size(0) == 2 &&
        three[id].size(0) == 3 &&
        (producer[id] == kNone || !mixes_samples(graph.nodes[producer[id]], rank));
  }
  samples_are_independent &= std::ranges::all_of(graph.outputs, [&](int id) { return varies(id); });
}

Tensor Analysis::call(int node, const Tensors& operands) const {
  const NoGrad unrecorded;
  const auto scope = naming(graph.nodes[node].layer);
  return detail::apply(ops[node], operands);
}

Tensor Analysis::run(int node, const Tensors& values) const {
  return call(node, operands_of(graph.nodes[node], values));
}

Tensors Analysis::start(int64_t batch) const {
  Tensors values = constants;
  for (const int input : graph.inputs) {
    Shape shape = graph.values[input].shape;
    shape[0] = batch;
    values[input] = kernels::cast(Generator().uniform(shape), graph.values[input].dtype);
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

Grid Analysis::grid_of(int node) const {
  const Graph::Node& entry = graph.nodes[node];
  const auto scope = naming(entry.layer);
  if (std::any_of(entry.inputs.begin() + 1, entry.inputs.end(),
                  [&](int input) { return varies(input); })) {
    fail(entry.op, "its grid depends on the input");
  }
  const Tensors operands = operands_of(entry, constants);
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
