#include <algorithm>

#include <stepgrad/nn/layer.hpp>

#include "core/fail.hpp"
#include "nn/layer_access.hpp"

namespace stepgrad::nn {

std::string summary(Layer& model) {
  struct Row {
    std::string name;
    std::string kind;
    std::string count;
  };
  std::vector<Row> rows = {{"layer", "type", "parameters"}};
  for (const auto& [path, layer] : model.named_layers()) {
    int64_t count = 0;
    for (const auto& entry : detail::LayerAccess::own_parameters(*layer))
      count += entry.second.numel();
    const std::string settings = layer->describe();
    rows.push_back({path.empty() ? "(model)" : path,
                    layer->type_name() + (settings.empty() ? "" : "(" + settings + ")"),
                    count > 0 ? std::to_string(count) : ""});
  }
  size_t name_width = 0;
  size_t kind_width = 0;
  for (const Row& row : rows) {
    name_width = std::max(name_width, row.name.size());
    kind_width = std::max(kind_width, row.kind.size());
  }
  std::string text;
  for (const Row& row : rows) {
    text +=
        fmt::format("{:{}}  {:{}}  {:>10}", row.name, name_width, row.kind, kind_width, row.count);
    text.erase(text.find_last_not_of(' ') + 1);
    text += '\n';
  }
  int64_t total = 0;
  int64_t trainable = 0;
  for (const Tensor& parameter : model.parameters()) {
    total += parameter.numel();
    if (parameter.requires_grad()) trainable += parameter.numel();
  }
  return text + fmt::format("{} parameters, {} of them trainable\n", total, trainable);
}

}  // namespace stepgrad::nn
