// From layers to a Model, by tracing.
#include <set>

#include "core/file_limits.hpp"
#include "core/kernels/layout.hpp"
#include "graph/interface.hpp"
#include "model/model_content.hpp"
#include "passes/edit.hpp"
#include "passes/sharding.hpp"

namespace stepgrad::quant {

using namespace detail;

namespace {

// Gives the inputs and outputs of an imported network their names again, where those are free.
void name_ends(Graph& graph, const StateDict& state) {
  std::set<std::string> taken;
  for (const Graph::Value& value : graph.values) taken.insert(value.name);
  const auto rename = [&](const std::vector<int>& ids, std::string (*key)(size_t)) {
    for (size_t i = 0; i < ids.size(); ++i) {
      Graph::Value& value = graph.values[ids[i]];
      const std::optional<std::string> name = Interface{state.metadata}.find(key(i));
      if (name && !value.constant.defined() && !state.tensors.contains(*name) &&
          taken.insert(*name).second)
        value.name = *name;
    }
  };
  rename(graph.outputs, Interface::output_key);
  rename(graph.inputs, Interface::input_key);
}

}  // namespace

Model freeze(nn::Layer& model, const Tensors& example) {
  const GatheredShards whole(model);
  Edit temporary;
  temporary.train(model, false);
  ModelFile file = ModelFile::of(model, "freeze");
  std::map<std::string, Tensor> live = model.state_dict().tensors;
  std::erase_if(live, [&](const auto& entry) { return !file.state.tensors.contains(entry.first); });
  Graph graph = trace([&](const Tensors& inputs) { return model(inputs); }, example, live);
  // Laid out as a file would bring them, so that a saved model computes what this one does.
  for (Graph::Value& value : graph.values) {
    if (value.constant.defined())
      file.state.tensors[value.name] = value.constant = kernels::to_row_major(value.constant);
  }
  name_ends(graph, file.state);
  // What could not be loaded is not made.
  return Model(std::make_shared<const ModelContent>(std::move(file), std::move(graph),
                                                    limits::kValueElements));
}

Model freeze(nn::Layer& model, const Tensor& example) { return freeze(model, Tensors{example}); }

}  // namespace stepgrad::quant
