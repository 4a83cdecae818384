// A table is made by running the very ops that it replaces on every code, so it has their bits.
#include "plan/tables.hpp"

#include <algorithm>
#include <utility>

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

std::optional<Region> region_before(const Plan& plan, int quantizer) {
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
  return region;
}

// Nothing if some code has no result. That is an error only if the code occurs.
std::optional<Table> tabulated(const Plan& plan, const Region& region, int quantizer,
                               Tensors& values) {
  const int source = region.sources[0];
  const Grid& grid = plan.grids[source]->grid;
  const auto count = static_cast<int64_t>(grid.format.highest() - grid.format.lowest()) + 1;
  values[source] = on_grid(arange(count), grid);
  const Tensor codes = Coded::of(values[source])->codes;
  if (!region.run(plan, values)) return std::nullopt;
  const Tensor results = Coded::of(plan.analysis.run(quantizer, plan.constants, values))->codes;
  Table table;
  for (int64_t i = 0; i < count; ++i)
    table.codes.at(data<uint8_t>(codes)[i]) = data<uint8_t>(results)[i];
  return table;
}

}  // namespace

std::map<int, TableRegion> find_tables(const Plan& plan) {
  std::map<int, TableRegion> regions;
  Tensors values(plan.grids.size());
  for (int node = 0; node < std::ssize(plan.analysis.ops); ++node) {
    if (plan.inferred.traits[node].stage != Stage::Quantize ||
        !plan.grids[plan.analysis.graph.nodes[node].output])
      continue;
    std::optional<Region> region = region_before(plan, node);
    const std::optional<Table> table =
        region ? tabulated(plan, *region, node, values) : std::nullopt;
    if (!table) continue;
    region->nodes.push_back(node);
    regions.emplace(node, TableRegion{region->sources[0], std::move(region->nodes), *table});
  }
  return regions;
}

}  // namespace stepgrad::quant
