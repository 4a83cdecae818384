#include "import/parameters.hpp"

#include <algorithm>

#include "import/builder.hpp"

namespace stepgrad::quant::importing {

using namespace detail;

bool is_mask(const Tensor& constant) {
  const Elements<const float> values = constant.read<float>();
  const auto other = std::ranges::find_if(values, [](float value) { return value != 0; });
  const auto zeros = std::ranges::count(values, 0.0F);
  return zeros > 0 && other != values.end() &&
         zeros + std::ranges::count(values, *other) == std::ssize(values);
}

std::vector<bool> find_parameters(const Graph& graph) {
  std::vector<bool> is_parameter(graph.values.size());
  std::vector<bool> is_feature(graph.values.size());
  for (const Graph::Node& node : graph.nodes) {
    const auto reads_feature = [&](int id) { return id != Graph::kAbsent && is_feature[id]; };
    const bool embeds = node.op == "gather" && graph.values[node.inputs[0]].constant.defined();
    is_feature[node.output] = becomes_child(node.op) || node.op == "matmul" || embeds ||
                              std::ranges::any_of(node.inputs, reads_feature);
    if (becomes_child(node.op) || !(is_feature[node.output] || node.op == "expand_batch")) continue;
    for (const int id : node.inputs) {
      if (id != Graph::kAbsent) is_parameter[id] = true;
    }
  }
  for (size_t id = 0; id < graph.values.size(); ++id) {
    const Graph::Value& value = graph.values[id];
    is_parameter[id] = is_parameter[id] && !value.name.empty() && value.dtype == DType::Float32 &&
                       value.constant.numel() > 1 && !is_mask(value.constant);
  }
  return is_parameter;
}

}  // namespace stepgrad::quant::importing
