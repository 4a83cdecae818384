#pragma once

#include <stepgrad/nn/layer.hpp>

namespace stepgrad::detail {

/// What the library's passes may do to a layer and users may not.
struct LayerAccess {
  static const nn::Named<Tensor>& own_parameters(const nn::Layer& layer) {
    return layer.parameters_;
  }

  /// Unlike `train`, this leaves the layers within it alone.
  static void set_own_mode(nn::Layer& layer, bool training) { layer.training_ = training; }

  /// Gives a replacement the hooks and the mode of the layer that it replaces.
  static void inherit(nn::Layer& heir, const nn::Layer& old);

  static nn::Child add_child(nn::Layer& layer, const std::string& name, nn::AnyLayer added) {
    return layer.child(name, std::move(added));
  }
  static void remove_last_child(nn::Layer& layer) { layer.children_.pop_back(); }
};

}  // namespace stepgrad::detail
