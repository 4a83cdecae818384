#include "c/refusals.hpp"

#include <algorithm>

#include "c/places.hpp"

namespace stepgrad::quant::c {

using namespace detail;

namespace {

// Lowering goes back through the ops in float between two quantizers, by recursion.
constexpr int kMostFloatsInARow = 256;

// The proofs take time and memory for each channel and weight, and lowering for each element.
void check_totals(const Plan& plan) {
  int64_t elements = 0;
  int64_t channels = 0;
  int64_t weights = 0;
  for (const Graph::Node& node : plan.analysis.graph.nodes)
    elements += plan.analysis.varies(node.output) ? plan.inferred.types[node.output].numel() : 0;
  for (const auto& [node, operands] : plan.products) {
    channels += operands.sizes.channels();
    weights += numel(operands.sizes.geometry.weight_shape());
  }
  const auto expect = [](int64_t count, int64_t most, const char* what) {
    if (count > most)
      fail("export_c", "the model has {} {}, and the limit is {}", count, what, most);
  };
  expect(elements, int64_t{1} << 27, "elements in all its values");
  expect(channels, int64_t{1} << 17, "output channels");
  expect(weights, int64_t{1} << 26, "weights");
}

void check_interface(const Plan& plan) {
  const Graph& graph = plan.analysis.graph;
  if (graph.inputs.size() != 1 || graph.outputs.size() != 1) {
    fail("export_c",
         "the model has {} inputs and {} outputs, and C takes one of each; "
         "concatenate them in the model",
         graph.inputs.size(), graph.outputs.size());
  }
  if (!plan.analysis.varies(graph.outputs[0]))
    fail("export_c", "the output does not depend on the input");
  if (!plan.analysis.samples_are_independent()) {
    refuse(plan, plan.analysis.producer[plan.analysis.first_mixed],
           "it may mix samples, or puts more than the batch on axis 0",
           "keep that axis for the batch alone, and use built-in ops and BatchNorm's running "
           "statistics");
  }
  const ValueType& input = plan.inferred.types[graph.inputs[0]];
  if (input.dtype() != DType::Float32)
    fail("export_c", "the input is {}; give the model float32", to_string(input.dtype()));
  if (input.numel() == 0 || input.numel() > kMostElements)
    fail("export_c", "the input has {} elements, not 1 to {}", input.numel(), kMostElements);
}

void check_formats(const Plan& plan, int node) {
  const Graph::Node& entry = plan.analysis.graph.nodes[node];
  const ValueType& type = plan.inferred.types[entry.output];
  const Traits& traits = plan.inferred.traits[node];
  if (type.numel() == 0 || type.numel() > kMostElements) {
    refuse(plan, node,
           fmt::format("its result has {} elements, not 1 to {}", type.numel(), kMostElements),
           "use a smaller input");
  }
  if (traits.has_grid &&
      (traits.stage != Stage::Quantize || !plan.grids[entry.output] || !type.has_plain_codes())) {
    refuse(plan, node, "its activations are not integers with one step and no real offset",
           "quantize them per tensor, with a zero point or none");
  }
  if (plan.products.contains(node) && !plan.products.at(node).input) {
    refuse(plan, node, "it sums in float",
           "quantize its input and its weight, as `stepgrad quantize` does, to integers without "
           "real offsets or groups, in so few bits that a sum fits 32");
  }
}

bool has_integer_form(const Plan& plan, int node) {
  const Traits& traits = plan.inferred.traits[node];
  if (plan.analysis.ops[node]->is_users()) return false;
  return plan.products.contains(node) || traits.has_grid || traits.averages || traits.joins ||
         plan.is_fixed_norm(node) || plan.is_maximum(node) || plan.is_move(node) ||
         plan.is_elementwise(node);
}

}  // namespace

void refuse(const Plan& plan, int node, std::string_view cause, std::string_view remedy) {
  const PathScope scope(plan.analysis.paths[node]);
  fail(plan.analysis.graph.nodes[node].op, "it cannot become integer C: {}; {}", cause, remedy);
}

void expect_exportable(const Plan& plan) {
  check_interface(plan);
  const std::vector<Graph::Node>& nodes = plan.analysis.graph.nodes;
  const std::vector<bool> from_input = before_quantizers(plan);
  int last_quantizer = kNone;
  for (int node = 0; node < std::ssize(nodes); ++node) {
    if (!plan.analysis.varies(nodes[node].output)) continue;
    check_formats(plan, node);
    if (plan.inferred.traits[node].has_grid) last_quantizer = node;
  }
  check_totals(plan);
  if (last_quantizer == kNone)
    fail("export_c", "nothing in the model is quantized; `stepgrad quantize` does that");

  std::vector<int> in_a_row(from_input.size());
  for (int node = 0; node < std::ssize(nodes); ++node) {
    const int value = nodes[node].output;
    if (!plan.analysis.varies(value)) continue;
    if (!has_integer_form(plan, node)) {
      refuse(plan, node, "it has no integer form",
             from_input[value]       ? kBeforeEncode
             : node > last_quantizer ? kAfterDecode
                                     : "replace it by products, BatchNorm, pooling, `mean`, `max`, "
                                       "residual sums, gates or elementwise activations");
    }
    for (const int input : nodes[node].inputs) {
      if (input != kNone && !plan.grids[value])
        in_a_row[value] = std::max(in_a_row[value], in_a_row[input] + 1);
    }
    if (in_a_row[value] > kMostFloatsInARow)
      refuse(plan, node, fmt::format("over {} ops in float lead to it", kMostFloatsInARow),
             kPlaceQuanters);
  }
}

std::vector<bool> before_quantizers(const Plan& plan) {
  std::vector<bool> before(plan.grids.size());
  before[plan.analysis.graph.inputs[0]] = true;
  for (const Graph::Node& node : plan.analysis.graph.nodes) {
    before[node.output] =
        !plan.grids[node.output] && std::ranges::all_of(node.inputs, [&](int input) {
          return !plan.analysis.varies(input) || before[input];
        });
  }
  return before;
}

}  // namespace stepgrad::quant::c
