// Making, saving, loading and calling a Model.
#include <set>

#include "core/file_limits.hpp"
#include "core/kernels/layout.hpp"
#include "graph/interface.hpp"
#include "model/graph_json.hpp"
#include "model/model_content.hpp"
#include "passes/edit.hpp"
#include "passes/sharding.hpp"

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
  if (analysis.plans_quickly) plan_ = plan();
}

std::shared_ptr<const quant::Plan> ModelContent::plan() const {
  const std::lock_guard lock(mutex_);
  if (plan_) return plan_;
  const int64_t batch = analysis.samples_are_independent() ? 1 : 2;
  const auto made = std::make_shared<const quant::Plan>(analysis, batch, analysis.limits,
                                                        analysis.stored_constants());
  const double for_three_samples =
      3 * static_cast<double>(made->peak_bytes) / static_cast<double>(batch);
  analysis.limits.expect_memory(made->inferred.kept_bytes + for_three_samples);
  return plan_ = made;
}

}  // namespace stepgrad::detail

namespace stepgrad::quant {

using namespace detail;

namespace {

constexpr const char* kGraphKey = "stepgrad_graph";
constexpr const char* kUsersPrefix = "stepgrad_user";

std::string users_key(const std::string& name) { return fmt::format("{}.{}", kUsersPrefix, name); }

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

void Model::save(const std::filesystem::path& path) const {
  ModelFile file = content_->file;
  file.state.metadata[kGraphKey] = graph_to_json(content_->analysis, file.state);
  for (const auto& [name, text] : metadata) file.state.metadata[users_key(name)] = text;
  file.write(path);
}

Model Model::load(const std::filesystem::path& path) {
  ModelFile file = ModelFile::read(path);
  const auto text = file.state.metadata.extract(kGraphKey);
  if (!text) {
    fail(path.string(),
         "it holds tensors but no graph; read it with quant::load, or write it with Model::save");
  }
  auto users = file.state.under(kUsersPrefix).metadata;
  for (const auto& entry : users) file.state.metadata.erase(users_key(entry.first));
  try {
    auto [graph, largest_value] = graph_from_json(text.mapped(), file.state);
    Model model(
        std::make_shared<const ModelContent>(std::move(file), std::move(graph), largest_value));
    model.metadata = std::move(users);
    return model;
  } catch (const Error& error) {
    fail(path.string(), "{}", error.what());
  }
}

Tensors Model::operator()(const Tensors& inputs) const {
  const Graph& graph = content_->analysis.graph;
  if (inputs.size() != graph.inputs.size())
    fail("Model", "it takes {} inputs, not {}", graph.inputs.size(), inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Graph::Value& wanted = graph.values[graph.inputs[i]];
    const Shape& shape = inputs[i].shape();
    if (inputs[i].dtype() != wanted.dtype || shape.size() != wanted.shape.size() ||
        !std::equal(shape.begin() + 1, shape.end(), wanted.shape.begin() + 1)) {
      fail("Model", "\"{}\" is {} {}, but the model takes {} {}, with the batch size as -1",
           wanted.name, to_string(inputs[i].dtype()), to_string(shape), to_string(wanted.dtype),
           to_string(wanted.shape));
    }
    if (shape[0] != inputs[0].size(0)) {
      fail("Model", "\"{}\" has a batch of {}, but the first input has one of {}", wanted.name,
           shape[0], inputs[0].size(0));
    }
    if (read_guard() != nullptr) read_guard()(inputs[i]);
  }
  return content_->engine.run(content_->plan(), inputs);
}

Tensor Model::operator()(const Tensor& x) const {
  const size_t outputs = content_->analysis.graph.outputs.size();
  if (outputs != 1) fail("Model", "it has {} outputs; call it with a list of tensors", outputs);
  return (*this)(Tensors{x})[0];
}

}  // namespace stepgrad::quant
