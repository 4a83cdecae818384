#include <stepgrad/nn/layer.hpp>

#include "core/fail.hpp"
#include "core/text_table.hpp"
#include "nn/layer_access.hpp"

namespace stepgrad::nn {

std::string summary(Layer& model) {
  detail::TextRows rows = {{"layer", "type", "parameters"}};
  for (const auto& [path, layer] : model.named_layers()) {
    int64_t count = 0;
    for (const auto& entry : detail::LayerAccess::own_parameters(*layer))
      count += entry.second.numel();
    const std::string settings = layer->describe();
    rows.push_back({path.empty() ? "(model)" : path,
                    layer->type_name() + (settings.empty() ? "" : "(" + settings + ")"),
                    count > 0 ? std::to_string(count) : ""});
  }
  int64_t total = 0;
  int64_t trainable = 0;
  for (const Tensor& parameter : model.parameters()) {
    total += parameter.numel();
    if (parameter.requires_grad()) trainable += parameter.numel();
  }
  using enum detail::Align;
  return detail::text_table(rows, {Left, Left, Right}) +
         fmt::format("{} parameters, {} of them trainable\n", total, trainable);
}

}  // namespace stepgrad::nn
