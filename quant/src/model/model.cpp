// Saving, loading and calling a Model.
#include <algorithm>

#include "core/naming_file.hpp"
#include "model/graph_json.hpp"
#include "model/model_content.hpp"

namespace stepgrad::quant {

using namespace detail;

namespace {

constexpr const char* kGraphKey = "stepgrad_graph";
constexpr const char* kUsersPrefix = "stepgrad_user";

std::string users_key(const std::string& name) { return fmt::format("{}.{}", kUsersPrefix, name); }

}  // namespace

void Model::save(const std::filesystem::path& path) const {
  ModelFile file = content_->file;
  file.state.metadata[kGraphKey] = graph_to_json("save", content_->analysis, file.state);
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
  return naming_file(path, [&] {
    auto [graph, largest_value] = graph_from_json(text.mapped(), file.state);
    Model model(
        std::make_shared<const ModelContent>(std::move(file), std::move(graph), largest_value));
    model.metadata = std::move(users);
    return model;
  });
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
      fail("Model", "\"{}\" is {}, but the model takes {}, with the batch size as -1", wanted.name,
           dtype_and_shape(inputs[i]), dtype_and_shape(wanted.dtype, wanted.shape));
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
