#pragma once

#include <stepgrad/nn/layer.hpp>

namespace stepgrad::nn {

/// Runs its layers one after another; they are named "0", "1", ... unless given names.
class Sequential : public Layer {
 public:
  Sequential() = default;
  template <std::convertible_to<AnyLayer>... Layers>
  requires(!(std::same_as<Layers, Sequential> && ...) ||
           sizeof...(Layers) > 1) explicit Sequential(Layers... layers) {
    (add(std::move(layers)), ...);
  }

  /// Appends a layer under its index.
  Child add(AnyLayer layer) { return add(std::to_string(size()), std::move(layer)); }
  /// Appends a layer under a name.
  Child add(const std::string& name, AnyLayer layer) { return child(name, std::move(layer)); }

  /// The number of layers.
  size_t size() const { return named_children().size(); }
  /// The slot at an index.
  Child operator[](size_t index) const;

 protected:
  Tensors forward_many(const Tensors& inputs) override;
};

}  // namespace stepgrad::nn
