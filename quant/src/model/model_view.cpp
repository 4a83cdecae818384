// The read-only view of a Model.
#include "autograd/coded.hpp"
#include "core/kernels/layout.hpp"
#include "model/model_content.hpp"

namespace stepgrad::quant {

using namespace detail;

namespace {

int id_of(const detail::ModelContent& content, const std::string& name) {
  const auto found = content.ids.find(name);
  if (found == content.ids.end()) fail("Model", "there is no value \"{}\"", name);
  return found->second;
}

std::vector<ValueInfo> described(const Graph& graph, const std::vector<int>& ids) {
  std::vector<ValueInfo> list;
  list.reserve(ids.size());
  for (const int id : ids)
    list.push_back({graph.values[id].name, graph.values[id].dtype, graph.values[id].shape});
  return list;
}

}  // namespace

std::vector<ValueInfo> Model::inputs() const {
  return described(content_->analysis.graph, content_->analysis.graph.inputs);
}

std::vector<ValueInfo> Model::outputs() const {
  return described(content_->analysis.graph, content_->analysis.graph.outputs);
}

const std::vector<NodeInfo>& Model::nodes() const { return content_->nodes; }

ValueInfo Model::value(const std::string& name) const {
  return described(content_->analysis.graph, {id_of(*content_, name)})[0];
}

const NodeInfo* Model::producer(const std::string& name) const {
  const int node = content_->analysis.producer[id_of(*content_, name)];
  return node == kNone ? nullptr : &nodes()[node];
}

std::vector<const NodeInfo*> Model::consumers(const std::string& name) const {
  std::vector<const NodeInfo*> list;
  for (const int node : content_->analysis.consumers[id_of(*content_, name)]) {
    if (list.empty() || list.back() != &nodes()[node]) list.push_back(&nodes()[node]);
  }
  return list;
}

Tensor Model::tensor(const std::string& name) const {
  if (!content_->file.state.tensors.contains(name))
    fail("Model", "there is no stored tensor \"{}\"", name);
  return snapshot(content_->file.state.at(name));
}

QuantizedTensor Model::quantized(const std::string& name) const {
  const Analysis& analysis = content_->analysis;
  const int id = id_of(*content_, name);
  const std::shared_ptr<const Plan> plan = content_->plan();
  // A weight is the first operand of its node, and an activation the output of one.
  const std::vector<int> candidates =
      analysis.producer[id] == kNone ? analysis.consumers[id] : std::vector{analysis.producer[id]};
  for (const int index : candidates) {
    const Graph::Node& node = analysis.graph.nodes[index];
    if (!plan->inferred.traits[index].has_grid ||
        (node.output != id && (node.inputs[0] != id || analysis.varies(id))))
      continue;
    QuantizedTensor found{{}, plan->grid_of(index)};
    if (const Tensor& result = plan->constants[node.output]; result.defined()) {
      const auto coded = Coded::of(result);
      found.codes = snapshot(coded ? coded->codes : result);
    }
    if (found.grid.zero_points.defined())
      found.grid.zero_points =
          detail::kernels::cast(found.grid.zero_points, found.grid.format.dtype());
    return found;
  }
  fail("Model", "\"{}\" is not quantized", name);
}

int64_t Model::peak_activation_bytes() const {
  return content_->plan()->peak_bytes / content_->plan()->batch;
}

}  // namespace stepgrad::quant
