// What a plan knows before it has steps: constants, grids, and the operands of products.
#include "plan/plan.hpp"

#include "autograd/product_op.hpp"

namespace stepgrad::quant {

using namespace detail;

namespace {

Tensors folded(const Analysis& analysis, Tensors constants) {
  for (const Graph::Node& node : analysis.graph.nodes) analysis.fold(constants, {node.output});
  return constants;
}

Operands product_operands(const Plan& plan, int index, const ProductOp& op) {
  const Graph::Node& node = plan.analysis.graph.nodes[index];
  const ValueType& x = plan.inferred.types[node.inputs[0]];
  const ValueType& weight = plan.inferred.types[node.inputs[1]];
  Operands operands{op.sizes(x, weight)};
  operands.exact = sums_exactly(operands.sizes, x, weight);
  if (!plan.analysis.only_first_varies(index)) return operands;

  const Tensors constants = plan.constants_of(index);
  operands.scaling.shift = floats_of(constants[2]);
  if (const std::optional<KnownGrid>& input = plan.grids[node.inputs[0]]; input && operands.exact) {
    operands.input = input->grid;
    operands.scaling.scale =
        multipliers(operands.sizes, *data(input->grid.scales), Coded::of(constants[1])->grid);
  }
  if (operands.sizes.channel_axis != 1) return operands;
  for (const int reader : plan.analysis.consumers[node.output]) {
    if (!plan.is_fixed_norm(reader)) continue;
    Epilogue alone;
    Epilogue both = operands.scaling;
    for (Epilogue* epilogue : {&alone, &both})
      plan.analysis.ops[reader]->join(*epilogue, plan.constants_of(reader));
    const int named = plan.analysis.only_consumer(node.output) == reader ? index : reader;
    operands.folds.push_back({reader, named, alone.scale, both});
  }
  return operands;
}

}  // namespace

Plan::Plan(const Analysis& checked, int64_t samples, const Limits& limits, Tensors known)
    : analysis(checked),
      batch(samples),
      constants(folded(checked, std::move(known))),
      inferred(checked, samples, limits, constants),
      grids(constants.size()) {
  follow_grids();
  for (int index = 0; index < std::ssize(analysis.ops); ++index) {
    const auto* op = dynamic_cast<const ProductOp*>(analysis.ops[index].get());
    if (op != nullptr && analysis.varies(analysis.graph.nodes[index].output))
      products.emplace(index, product_operands(*this, index, *op));
  }
  add_steps();
  place_buffers();
}

// Follows each grid of one integer step from its quantizer through the ops that move codes.
void Plan::follow_grids() {
  for (int index = 0; index < std::ssize(analysis.ops); ++index) {
    const Graph::Node& node = analysis.graph.nodes[index];
    if (!analysis.varies(node.output)) continue;
    const Traits& traits = inferred.traits[index];
    std::optional<KnownGrid> known;
    if (traits.has_grid && analysis.only_first_varies(index)) known = {grid_of(index), true};
    if (traits.moves_codes) known = grids[node.inputs[0]];
    if (inferred.users_grids.contains(node.output))
      known = {inferred.users_grids.at(node.output), false};
    const std::optional<GridKind>& coded = inferred.types[node.output].coded;
    if (coded && coded->has_one_integer_step()) grids[node.output] = known;
  }
}

Tensors Plan::constants_of(int node) const {
  return operands_of(analysis.graph.nodes[node], constants);
}

bool Plan::is_fixed_norm(int node) const {
  const Traits& traits = inferred.traits[node];
  return traits.stage == Stage::Norm && !traits.mixes_samples && analysis.only_first_varies(node);
}

bool Plan::is_elementwise(int node) const {
  return dynamic_cast<const ElementwiseOp*>(analysis.ops[node].get()) != nullptr;
}

bool Plan::is_maximum(int node) const {
  return inferred.traits[node].selects || analysis.graph.nodes[node].op == "max";
}

bool Plan::is_move(int node) const {
  return inferred.traits[node].moves_codes && !is_maximum(node) && analysis.only_first_varies(node);
}

Grid Plan::grid_of(int node) const {
  return analysis.grid_of(node, constants,
                          inferred.types[analysis.graph.nodes[node].output].shape());
}

const Grid* Plan::fixed_grid(int value) const {
  return grids[value] && grids[value]->fixed ? &grids[value]->grid : nullptr;
}

std::optional<ScaledSums> Plan::scaled_sums(int node) const {
  if (products.contains(node)) return ScaledSums{node, node, products.at(node).scaling};
  if (!is_fixed_norm(node)) return std::nullopt;
  const int before = analysis.producer[analysis.graph.nodes[node].inputs[0]];
  if (!products.contains(before)) return std::nullopt;
  for (const Operands::Fold& fold : products.at(before).folds) {
    if (fold.node == node) return ScaledSums{before, fold.named, fold.scaling};
  }
  return std::nullopt;
}

}  // namespace stepgrad::quant
