#include "passes/edit.hpp"

#include "core/tensor_impl.hpp"
#include "nn/layer_access.hpp"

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

void Edit::keep_state(nn::Layer& layer) {
  on_undo([&layer, before = layer.state_dict().clone()] { layer.load_state_dict(before); });
}

void Edit::add_pre_hook(nn::Layer& layer, nn::PreHook hook) {
  on_undo([handle = layer.add_pre_hook(std::move(hook))] { handle.remove(); });
}

void Edit::add_hook(nn::Layer& layer, nn::Hook hook) {
  on_undo([handle = layer.add_hook(std::move(hook))] { handle.remove(); });
}

void Edit::train(const nn::Named<nn::Layer*>& layers, bool training) {
  std::vector<std::pair<nn::Layer*, bool>> modes;
  for (const auto& [path, each] : layers) {
    modes.emplace_back(each, each->training());
    detail::LayerAccess::set_own_mode(*each, training);
  }
  on_undo([modes = std::move(modes)] {
    for (const auto& [each, mode] : modes) detail::LayerAccess::set_own_mode(*each, mode);
  });
}

void show_batch(Quanter& quanter, const Tensor& x) {
  Edit mode;
  mode.train(quanter, true);
  quanter(x);
}

}  // namespace stepgrad::quant
