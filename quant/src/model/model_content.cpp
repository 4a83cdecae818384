#include "model/model_content.hpp"

namespace stepgrad::detail {

ModelContent::ModelContent(quant::ModelFile stored, Graph graph, int64_t largest_value)
    : file(std::move(stored)), analysis(std::move(graph), largest_value) {
  const std::vector<Graph::Value>& values = analysis.graph.values;
  for (int id = 0; id < std::ssize(values); ++id) ids[values[id].name] = id;
  for (const Graph::Node& node : analysis.graph.nodes) {
    nodes.push_back({node.op, node.layer, {}, values[node.output].name, node.attributes});
    for (const int input : node.inputs)
      nodes.back().inputs.push_back(input == quant::kNone ? "" : values[input].name);
  }
  // Planning also checks the grids and the codes.
  if (analysis.plans_quickly) plan_ = make_plan();
}

std::shared_ptr<const quant::Plan> ModelContent::plan() const {
  const std::lock_guard lock(mutex_);
  if (!plan_) plan_ = make_plan();
  return plan_;
}

std::shared_ptr<const quant::Plan> ModelContent::make_plan() const {
  const int64_t batch = analysis.samples_are_independent() ? 1 : 2;
  auto made = std::make_shared<const quant::Plan>(analysis, batch, analysis.limits,
                                                  analysis.stored_constants());
  const double for_three_samples =
      3 * static_cast<double>(made->peak_bytes) / static_cast<double>(batch);
  analysis.limits.expect_memory(made->inferred.kept_bytes + for_three_samples);
  return made;
}

}  // namespace stepgrad::detail
