#pragma once

#include <stepgrad/quant/converted.hpp>
#include <stepgrad/quant/layers.hpp>

#include "core/fail.hpp"

namespace stepgrad::quant {

/// A quanter slot of a model, whose layer must outlive this.
struct Place {
  const std::string& name;
  const nn::Child& child;
  const Tensor& weight;  ///< Undefined for an activation.
  nn::Layer* owner;
  std::string owner_path;

  std::string path() const { return detail::dotted(owner_path, name); }
  /// What the slot holds, if it is a T.
  template <class T>
  T* holds() const {
    return dynamic_cast<T*>(child.get().get());
  }
};

/// All slots, each once, in the order of the layers.
inline std::vector<Place> places_of(const nn::Named<nn::Layer*>& layers) {
  std::vector<Place> places;
  for (const auto& [path, layer] : layers) {
    if (const auto* quanted = dynamic_cast<const ConvertibleQuantedLayer*>(layer)) {
      for (const QuanterSlot& slot : quanted->quanter_slots())
        places.push_back({slot.name, slot.child, slot.weight, layer, path});
    }
  }
  return places;
}
inline std::vector<Place> places_of(nn::Layer& model) { return places_of(model.named_layers()); }

/// The error of a pass that finds no quanters to work on.
[[noreturn]] inline void fail_unprepared(const nn::Layer& model, std::string_view pass) {
  detail::fail(pass, "the {} has no quanters; it must be prepared and not yet converted",
               model.type_name());
}

/// Throws in the name of `pass` if a model has no quanters.
inline void expect_prepared(nn::Layer& model, std::string_view pass) {
  for (const auto& entry : model.named_layers()) {
    if (dynamic_cast<const Quanter*>(entry.second) != nullptr) return;
  }
  fail_unprepared(model, pass);
}

/// All quanters of a prepared model, in slots or not.
inline std::vector<Quanter*> quanters_of(nn::Layer& model, std::string_view pass) {
  expect_prepared(model, pass);
  std::vector<Quanter*> quanters;
  for (const auto& entry : model.named_layers()) {
    if (auto* quanter = dynamic_cast<Quanter*>(entry.second)) quanters.push_back(quanter);
  }
  return quanters;
}

/// Makes errors name the layer at `path`.
inline detail::PathScope naming(const std::string& path) {
  return detail::PathScope(path.empty() ? nullptr : std::make_shared<const std::string>(path));
}

/// Throws in the name of `pass` if a slot holds a converted quanter.
inline void expect_unconverted(std::string_view pass, const std::vector<Place>& places) {
  for (const Place& place : places) {
    if (place.holds<FixedGrid>() == nullptr) continue;
    const auto scope = naming(place.owner_path);
    detail::fail(pass, "the layer is already converted");
  }
}

}  // namespace stepgrad::quant
