#include "passes/edit.hpp"

#include "core/tensor_impl.hpp"

namespace stepgrad::quant {

Edit::~Edit() {
  for (; !undo_.empty(); undo_.pop_back()) undo_.back()();
}

void Edit::replace(const nn::Child& slot, std::shared_ptr<nn::Layer> layer) {
  on_undo([slot, old = slot.get()] { slot.replace(old); });
  slot.replace(std::move(layer));
}

void Edit::rebind(const Tensor& parameter, const Tensor& content) {
  on_undo([parameter, old = detail::impl(parameter)] { detail::impl(parameter) = old; });
  detail::rebind(parameter, content);
}

void Edit::train(nn::Layer& layer, bool training) {
  std::vector<std::pair<nn::Layer*, bool>> modes;
  for (const auto& entry : layer.named_layers())
    modes.emplace_back(entry.second, entry.second->training());
  // Parents come first, so each layer's own mode is set after those that would overwrite it.
  on_undo([modes] {
    for (const auto& [each, mode] : modes) each->train(mode);
  });
  layer.train(training);
}

}  // namespace stepgrad::quant
