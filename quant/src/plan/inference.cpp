#include "plan/inference.hpp"

#include <stepgrad/core/random.hpp>

#include "autograd/coded.hpp"
#include "core/dtype_table.hpp"
#include "core/file_limits.hpp"
#include "core/kernels/layout.hpp"

namespace stepgrad::quant {

using namespace detail;

namespace {

// A size of 0 counts as 1, since ops keep lists as long as the other axes.
double elements_of(const ValueType& type) {
  Shape shape = type.shape();
  std::ranges::replace(shape, 0, 1);
  return Traits::count(shape);
}

double bytes_of(const ValueType& type) {
  const size_t each = Traits::count(type.shape()) == 0 ? sizeof(int64_t) : size_of(type.dtype());
  return elements_of(type) * static_cast<double>(each);
}

// Integers become 0 and 1: valid as labels and as codes, and with a range to take a step from.
Tensor arbitrary(const ValueType& type) {
  const float end = row_of(type.dtype()).floating ? 1 : 2;
  return kernels::cast(Generator().uniform(type.shape(), 0, end), type.dtype());
}

}  // namespace

Inference::Inference(const Analysis& analysis, int64_t batch, const Limits& limits,
                     Tensors& constants)
    : types(types_of(constants)) {
  const Graph& graph = analysis.graph;
  for (const int input : graph.inputs) {
    Shape shape = graph.values[input].shape;
    shape[0] = batch;
    types[input] = {graph.values[input].dtype, shape};
    limits.expect_tensor(bytes_of(types[input]));
  }
  for (int index = 0; index < std::ssize(graph.nodes); ++index) {
    const Graph::Node& node = graph.nodes[index];
    const PathScope scope(analysis.paths[index]);
    Types operands;
    for (const int input : node.inputs)
      operands.push_back(input == kNone ? ValueType() : types[input]);
    ValueType& result = types[node.output];
    if (!result.defined()) result = analysis.ops[index]->infer(operands);
    if (!result.defined()) {
      analysis.fold(constants, index + 1);
      const Tensor y = analysis.varies(node.output) ? run_users_op(analysis, index, constants)
                                                    : constants[node.output];
      if (const auto coded = Coded::of(y)) users_grids[node.output] = coded->grid;
      result = y;
    }
    if (result.rank() > limits::kAxes)
      fail(node.op, "its result has {} axes, and the limit is {}", result.rank(), limits::kAxes);
    limits.expect_tensor(bytes_of(result));
    traits.push_back(analysis.ops[index]->traits(operands));
    count(analysis, index, limits);
  }
}

Tensor Inference::run_users_op(const Analysis& analysis, int node, const Tensors& constants) const {
  const Graph& graph = analysis.graph;
  Tensors values(types.size());
  for (const int input : graph.nodes[node].inputs) {
    if (analysis.varies(input)) values[input] = arbitrary(types[input]);
  }
  try {
    return analysis.run(node, constants, values);
  } catch (const std::exception&) {
    // It may insist on values such as the graph gives it, say on rows that add up to 1.
    for (const int input : graph.inputs) values[input] = arbitrary(types[input]);
  }
  for (int before = 0; before < node; ++before) {
    const int output = graph.nodes[before].output;
    if (analysis.varies(output)) values[output] = analysis.run(before, constants, values);
    for (const int input : graph.nodes[before].inputs) {
      if (input != kNone && analysis.consumers[input].back() == before) values[input] = {};
    }
  }
  return analysis.run(node, constants, values);
}

void Inference::count(const Analysis& analysis, int node, const Limits& limits) {
  const int output = analysis.graph.nodes[node].output;
  double read = 0;
  double constants_read = 0;
  for (const int input : analysis.graph.nodes[node].inputs) {
    if (input == kNone) continue;
    const ValueType& operand = types[input];
    read += elements_of(operand);
    if (analysis.varies(input)) continue;
    constants_read += elements_of(operand);
    // A plan has its own copy of each node's codes and vectors.
    if (operand.coded)
      kept_bytes += elements_of(operand);
    else if (operand.rank() == 1)
      kept_bytes += bytes_of(operand);
  }
  const double work =
      traits[node].operations + Traits::kPerElement * std::max(read, elements_of(types[output]));
  operations += work;
  operations_on_constants += analysis.varies(output) ? Traits::kPerElement * constants_read : work;
  if (!analysis.varies(output) && !types[output].coded) kept_bytes += bytes_of(types[output]);

  limits.expect_tensor(traits[node].scratch_bytes);
  limits.expect_memory(kept_bytes);
  limits.expect_operations(operations);
}

}  // namespace stepgrad::quant
