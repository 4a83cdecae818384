#include "plan/users_ops.hpp"

#include <algorithm>

#include <stepgrad/core/random.hpp>

#include "autograd/coded.hpp"
#include "core/dtype_table.hpp"
#include "core/kernels/layout.hpp"

namespace stepgrad::quant {

using namespace detail;

Tensor UsersOps::run(int node) {
  const Graph::Node& entry = analysis_.graph.nodes[node];
  analysis_.fold(constants_,
                 analysis_.varies(entry.output) ? entry.inputs : std::vector{entry.output});
  if (!analysis_.varies(entry.output)) return constants_[entry.output];
  const kernels::AnyValues made_up;
  for (const int input : entry.inputs) {
    if (analysis_.varies(input)) values_[input] = arbitrary(input);
  }
  Tensor result;
  try {
    result = analysis_.run(node, constants_, values_);
  } catch (const std::exception&) {
    // It may insist on values such as the graph gives it, say on rows that add up to 1.
    result = run_behind_graph(node);
  }
  for (const int input : entry.inputs) {
    if (input != kNone) values_[input] = {};
  }
  return result;
}

int UsersOps::source_of_codes(int value) const {
  int source = analysis_.producer[value];
  while (so_far_.traits[source].moves_codes)
    source = analysis_.producer[analysis_.graph.nodes[source].inputs[0]];
  return source;
}

// Integers of 0 and 1 are valid as labels and as codes, and have a range to take a step from.
Tensor UsersOps::arbitrary(int value) {
  const ValueType& type = so_far_.types[value];
  const auto [low, high] =
      row_of(type.dtype()).floating ? floats_ : Range{0, std::max(floats_.high, 2.0F)};
  Tensor x = kernels::cast(Generator().uniform(type.shape(), low, high), type.dtype());
  if (!type.coded) return x;

  // The op may hand the codes on, so they get the grid that they will really have.
  const Graph& graph = analysis_.graph;
  const int source = source_of_codes(value);
  const auto users = so_far_.users_grids.find(graph.nodes[source].output);
  if (users == so_far_.users_grids.end() && !analysis_.only_first_varies(source)) return x;
  analysis_.fold(constants_, graph.nodes[source].inputs);
  const Grid grid = users != so_far_.users_grids.end()
                        ? users->second
                        : analysis_.grid_of(source, constants_, type.shape());
  return Coded::tensor(kernels::quantize(x, grid), grid);
}

Tensor UsersOps::run_behind_graph(int node) {
  const Graph& graph = analysis_.graph;
  for (const int input : graph.inputs) values_[input] = arbitrary(input);
  for (int before = 0; before < node; ++before) {
    const Graph::Node& entry = graph.nodes[before];
    if (!analysis_.varies(entry.output)) continue;
    analysis_.fold(constants_, entry.inputs);
    values_[entry.output] = analysis_.run(before, constants_, values_);
    for (const int input : entry.inputs) {
      if (input != kNone && analysis_.consumers[input].back() == before) values_[input] = {};
    }
  }
  return analysis_.run(node, constants_, values_);
}

}  // namespace stepgrad::quant
