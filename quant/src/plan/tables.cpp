// A table is made by running the very ops that it replaces on every code, so it has their bits.
#include "plan/tables.hpp"

#include <algorithm>
#include <cmath>

#include "plan/region.hpp"

namespace stepgrad::quant {

using namespace detail;

namespace {

// Whether a node does the same to each element, wherever that lies.
bool is_uniform(const Plan& plan, int node) {
  if (!plan.is_elementwise(node)) return false;
  const Graph::Node& entry = plan.analysis.graph.nodes[node];
  const Types& types = plan.inferred.types;
  return std::ranges::all_of(entry.inputs, [&](int input) {
    return plan.analysis.varies(input) ? types[input].shape() == types[entry.output].shape()
                                       : types[input].numel() == 1;
  });
}

std::optional<TableRegion> region_before(const Plan& plan, int quantizer) {
  const Analysis& analysis = plan.analysis;
  Region region(plan, analysis.graph.nodes[quantizer].inputs[0], [&](int node) {
    return is_uniform(plan, node) && !analysis.is_output(analysis.graph.nodes[node].output);
  });
  const auto is_inside = [&](int node) {
    return node == quantizer || std::ranges::binary_search(region.nodes, node);
  };
  const auto stays_inside = [&](int node) {
    return std::ranges::all_of(analysis.consumers[analysis.graph.nodes[node].output], is_inside);
  };
  if (region.obstacle || region.sources.size() != 1 || region.nodes.empty() ||
      !std::ranges::all_of(region.nodes, stays_inside))
    return std::nullopt;
  region.nodes.push_back(quantizer);
  return TableRegion{region.sources[0], region.nodes, {}};
}

// Returns false if some code has no result. That is an error only if the code occurs.
bool fill(const Plan& plan, TableRegion& region, Tensors& values) {
  const Grid& grid = plan.grids[region.source]->grid;
  const auto count = static_cast<int64_t>(grid.format.highest() - grid.format.lowest()) + 1;
  values[region.source] = on_grid(arange(count), grid);
  const Tensor codes = Coded::of(values[region.source])->codes;
  Tensor result;
  for (const int node : region.nodes) {
    const auto is_nan = [](float x) { return std::isnan(x); };
    if (node == region.nodes.back() && std::ranges::any_of(floats_of(result), is_nan)) return false;
    result = plan.analysis.run(node, plan.constants, values);
    values[plan.analysis.graph.nodes[node].output] = result;
  }
  const Tensor results = Coded::of(result)->codes;
  for (int64_t i = 0; i < count; ++i)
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
