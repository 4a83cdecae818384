#pragma once

#include <functional>
#include <vector>

#include <stepgrad/quant/quanter.hpp>

namespace stepgrad::quant {

/// Changes to a model that are undone, last first, unless they are committed.
class Edit {
 public:
  Edit() = default;
  Edit(const Edit&) = delete;
  Edit& operator=(const Edit&) = delete;
  ~Edit();

  void commit() { undo_.clear(); }
  void on_undo(std::function<void()> undo) { undo_.push_back(std::move(undo)); }

  void replace(const nn::Child& slot, std::shared_ptr<nn::Layer> layer);
  /// Gives a parameter other values of any dtype.
  void rebind(const Tensor& parameter, const Tensor& content);
  /// Covers any change to the tensors and flags of a layer and all within it.
  void keep_state(nn::Layer& layer);
  void add_pre_hook(nn::Layer& layer, nn::PreHook hook);
  void add_hook(nn::Layer& layer, nn::Hook hook);
  /// Sets the mode of a layer and all within it.
  void train(nn::Layer& layer, bool training) { train(layer.named_layers(), training); }
  void train(const nn::Named<nn::Layer*>& layers, bool training);

 private:
  std::vector<std::function<void()>> undo_;
};

/// Lets a quanter observe one batch, and leaves it in the mode that it had.
void show_batch(Quanter& quanter, const Tensor& x);

}  // namespace stepgrad::quant
