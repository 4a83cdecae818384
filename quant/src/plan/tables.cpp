// A table is made by running the very ops that it replaces on every code, so it has their bits.
#include "plan/tables.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>

#include "core/kernels/layout.hpp"

namespace stepgrad::quant {

using namespace detail;

namespace {

// Longer functions are left to their ops, which keeps planning in proportion to the graph.
constexpr size_t kMostNodes = 32;

// Whether a node does the same to each element, wherever that lies.
bool is_uniform(const Plan& plan, int node) {
  if (node == kNone || dynamic_cast<const ElementwiseOp*>(plan.analysis.ops[node].get()) == nullptr)
    return false;
  const Graph::Node& entry = plan.analysis.graph.nodes[node];
  const Types& types = plan.inferred.types;
  return std::ranges::all_of(entry.inputs, [&](int input) {
    return plan.analysis.varies(input) ? types[input].shape() == types[entry.output].shape()
                                       : types[input].numel() == 1;
  });
}

std::optional<TableRegion> region_before(const Plan& plan, int quantizer) {
  const Analysis& analysis = plan.analysis;
  std::set<int> nodes = {quantizer};
  std::set<int> sources;
  std::vector<int> open = {analysis.graph.nodes[quantizer].inputs[0]};
  while (!open.empty()) {
    const int value = open.back();
    open.pop_back();
    if (!analysis.varies(value)) continue;
    if (plan.grids[value] && plan.grids[value]->fixed) {
      sources.insert(value);
      continue;
    }
    const int node = analysis.producer[value];
    if (!is_uniform(plan, node) || analysis.is_output(value) || nodes.size() > kMostNodes)
      return std::nullopt;
    const std::vector<int>& inputs = analysis.graph.nodes[node].inputs;
    if (nodes.insert(node).second) open.insert(open.end(), inputs.begin(), inputs.end());
  }
  const auto is_inside = [&](int node) { return nodes.contains(node); };
  const auto stays_inside = [&](int node) {
    return node == quantizer ||
           std::ranges::all_of(analysis.consumers[analysis.graph.nodes[node].output], is_inside);
  };
  if (sources.size() != 1 || nodes.size() == 1 || !std::ranges::all_of(nodes, stays_inside))
    return std::nullopt;
  return TableRegion{*sources.begin(), {nodes.begin(), nodes.end()}, {}};
}

// Returns false if some code has no result. That is an error only if the code occurs.
bool fill(const Plan& plan, TableRegion& region, Tensors& values) {
  const Grid& grid = plan.grids[region.source]->grid;
  std::vector<float> levels(static_cast<size_t>(grid.format.highest() - grid.format.lowest()) + 1);
  std::iota(levels.begin(), levels.end(), grid.format.lowest());
  const Tensor codes = kernels::cast(tensor(levels), grid.format.dtype());
  values[region.source] = Coded::tensor(codes, grid);
  Tensor result;
  for (const int node : region.nodes) {
    const auto is_nan = [](float x) { return std::isnan(x); };
    if (node == region.nodes.back() && std::ranges::any_of(floats_of(result), is_nan)) return false;
    result = plan.analysis.run(node, plan.constants, values);
    values[plan.analysis.graph.nodes[node].output] = result;
  }
  const Tensor results = Coded::of(result)->codes;
  for (size_t i = 0; i < levels.size(); ++i)
    region.table.codes.at(data<uint8_t>(codes)[i]) = data<uint8_t>(results)[i];
  return true;
}

}  // namespace

std::map<int, TableRegion> find_tables(const Plan& plan) {
  std::map<int, TableRegion> regions;
  Tensors values(plan.grids.size());
  for (int node = 0; node < std::ssize(plan.analysis.ops); ++node) {
    if (plan.inferred.traits[node].stage != Stage::Quantize ||
        !plan.grids[plan.analysis.graph.nodes[node].output])
      continue;
    std::optional<TableRegion> region = region_before(plan, node);
    if (region && fill(plan, *region, values)) regions.emplace(node, std::move(*region));
  }
  return regions;
}

}  // namespace stepgrad::quant
