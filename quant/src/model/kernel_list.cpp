// A plan's steps as `Model::kernels` and `stepgrad inspect` show them.
#include <algorithm>
#include <set>

#include "core/packed_size.hpp"
#include "model/model_content.hpp"
#include "plan/plan.hpp"

namespace stepgrad::quant {

using namespace detail;

namespace {

int64_t multiply_accumulates(const Plan& plan, int node) {
  return static_cast<int64_t>(plan.inferred.traits[node].multiply_accumulates) / plan.batch;
}

KernelInfo product_info(const Plan& plan, int index) {
  const Graph::Node& node = plan.analysis.graph.nodes[index];
  const ValueType& weight = plan.inferred.types[node.inputs[1]];
  const auto format_of = [](const ValueType& x) {
    return x.coded ? to_string(x.coded->format) : "float32";
  };
  const bool exact = plan.products.at(index).exact;
  return {node.layer,
          (exact ? "integer " : "float ") + node.op,
          !exact,
          format_of(plan.inferred.types[node.inputs[0]]) + " x " + format_of(weight),
          packed_size(weight.numel(), weight.coded ? weight.coded->format.bits : 32),
          multiply_accumulates(plan, index)};
}

// By node: whether it averages codes, joins codes for a quantizer, or is a stage between the two.
std::vector<bool> between_codes(const Plan& plan) {
  const Analysis& analysis = plan.analysis;
  const std::vector<Graph::Node>& nodes = analysis.graph.nodes;
  const std::vector<Traits>& traits = plan.inferred.traits;
  const auto is_stage = [&](int node) {
    return traits[node].stage == Stage::Clamp || traits[node].stage == Stage::Pool;
  };
  std::vector<bool> ends_in_codes(nodes.size());
  for (int node = static_cast<int>(nodes.size()) - 1; node >= 0; --node) {
    const int next = analysis.only_consumer(nodes[node].output);
    ends_in_codes[node] = next != kNone && (traits[next].stage == Stage::Quantize ||
                                            (is_stage(next) && ends_in_codes[next]));
  }
  std::vector<bool> between(nodes.size());
  for (int node = 0; node < std::ssize(nodes); ++node) {
    const std::vector<int>& inputs = nodes[node].inputs;
    const auto is_codes = [&](int input) { return !analysis.varies(input) || plan.grids[input]; };
    const bool joins = traits[node].joins && std::ranges::all_of(inputs, is_codes);
    const int before = is_stage(node) ? analysis.producer[inputs[0]] : kNone;
    between[node] = traits[node].on_totals ||
                    (ends_in_codes[node] && (joins || (before != kNone && between[before])));
  }
  return between;
}

KernelInfo call_info(const Plan& plan, int index) {
  if (plan.products.contains(index)) return product_info(plan, index);
  const Graph::Node& node = plan.analysis.graph.nodes[index];
  const Traits& traits = plan.inferred.traits[index];
  if (!plan.analysis.ops[index]->is_users()) {
    const ValueType& x = plan.inferred.types[node.inputs[0]];
    const bool reads_floats = x.dtype() == DType::Float32;
    const bool writes_floats = plan.inferred.types[node.output].dtype() == DType::Float32;
    const bool on_codes = traits.has_grid ? !reads_floats || !writes_floats
                                          : traits.moves_codes && x.coded && x.coded->is_linear();
    if (on_codes || (!reads_floats && !writes_floats)) return {node.layer, node.op};
  }
  return {node.layer, "float " + node.op, true, "", 0, multiply_accumulates(plan, index)};
}

// Such as "scale+batch_norm+relu+quantize".
std::string stage_names(const Plan& plan, std::span<const int> nodes) {
  std::string names;
  for (const int node : nodes) {
    const std::optional<Stage>& stage = plan.inferred.traits[node].stage;
    names += names.empty() ? "" : "+";
    names += plan.products.contains(node) ? "scale"
             : stage == Stage::Pool       ? "max_pool"
             : stage == Stage::Quantize   ? "quantize"
                                          : plan.analysis.graph.nodes[node].op;
  }
  return names;
}

}  // namespace

// Steps that only move values are left out.
std::vector<KernelInfo> Model::kernels() const {
  const Plan& plan = *content_->plan();
  std::vector<KernelInfo> list;
  const std::vector<bool> on_codes = between_codes(plan);
  const auto layer_of = [&](int node) { return plan.analysis.graph.nodes[node].layer; };
  const auto add_op = [&](int node) {
    list.push_back(on_codes[node] ? KernelInfo{layer_of(node), plan.analysis.graph.nodes[node].op}
                                  : call_info(plan, node));
  };
  // Gates and functions share a pass with other stages, but no device has them on integers there.
  const auto stands_apart = [&](int node) {
    return plan.inferred.traits[node].gates || plan.inferred.traits[node].stage == Stage::Function;
  };
  const auto add_stages = [&](std::span<const int> nodes, bool from_integers) {
    while (!nodes.empty()) {
      const auto stages = nodes.first(std::ranges::find_if(nodes, stands_apart) - nodes.begin());
      if (stages.empty()) {
        add_op(nodes.front());
        from_integers = on_codes[nodes.front()];
      } else {
        const bool to_codes = plan.inferred.traits[stages.back()].stage == Stage::Quantize;
        list.push_back(
            {layer_of(stages[0]), stage_names(plan, stages), !from_integers && !to_codes});
      }
      nodes = nodes.subspan(std::max<size_t>(stages.size(), 1));
    }
  };
  std::set<int> bare_sums;  // Buffers.
  for (const Step& step : plan.steps) {
    const auto reads_codes = [&] { return plan.buffers[step.inputs[0]].grid.has_value(); };
    if (const auto* product = std::get_if<Product>(&step.work)) {
      list.push_back(product_info(plan, step.nodes[0]));
      if (product->epilogue.does_nothing())
        bare_sums.insert(step.output);
      else
        add_stages(step.nodes, true);
    } else if (std::holds_alternative<Map>(step.work) || std::holds_alternative<Gate>(step.work)) {
      if (step.nodes.empty()) list.push_back({"", "dequantize"});
      add_stages(step.nodes, reads_codes() || bare_sums.contains(step.inputs[0]));
    } else if (std::holds_alternative<Table>(step.work)) {
      list.push_back({layer_of(step.nodes[0]), "table of " + stage_names(plan, step.nodes)});
    } else if (std::holds_alternative<Pool>(step.work) && reads_codes() &&
               plan.inferred.traits[step.nodes[0]].averages_images) {
      list.push_back({layer_of(step.nodes[0]), "average"});
    } else if (!std::holds_alternative<Move>(step.work)) {
      add_op(step.nodes[0]);
    }
  }
  return list;
}

}  // namespace stepgrad::quant
