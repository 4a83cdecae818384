#include "plan/inference.hpp"

#include "autograd/coded.hpp"
#include "core/file_limits.hpp"
#include "plan/users_ops.hpp"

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
  UsersOps users_ops(analysis, *this, constants);
  for (int index = 0; index < std::ssize(graph.nodes); ++index) {
    const Graph::Node& node = graph.nodes[index];
    const PathScope scope(analysis.paths[index]);
    const Types operands = operands_of(node, types);
    ValueType& result = types[node.output];
    if (!result.defined()) result = analysis.ops[index]->infer(operands);
    if (!result.defined()) {
      const Tensor y = users_ops.run(index);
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
    if (operand.coded || operand.rank() == 1)
      kept_bytes += operand.coded ? elements_of(operand) : bytes_of(operand);
  }
  const double work =
      traits[node].operations + Traits::kPerElement * std::max(read, elements_of(types[output]));
  operations += work;
  // oneDNN generates code for each new product, however small.
  const double setup = traits[node].multiply_accumulates > 0 ? 0x1p22 : 0;
  operations_on_constants +=
      analysis.varies(output) ? Traits::kPerElement * constants_read : work + setup;
  if (!analysis.varies(output) && !types[output].coded) kept_bytes += bytes_of(types[output]);

  limits.expect_tensor(traits[node].scratch_bytes);
  limits.expect_memory(kept_bytes);
  limits.expect_operations(operations);
}

}  // namespace stepgrad::quant
