#pragma once

#include <string>
#include <typeindex>
#include <vector>

#include <stepgrad/nn/layer.hpp>

namespace stepgrad::nn {

/// Gives a layer type the name that rules and summaries use; without one, it is the class's own.
void register_layer_type(const std::string& name, std::type_index type);

/// The same for a type known at compile time.
template <std::derived_from<Layer> L>
void register_layer_type(const std::string& name) {
  register_layer_type(name, typeid(L));
}

/// The registered type of that name, or an error that lists the names.
std::type_index layer_type(const std::string& name);

/// The registered name of a type, or its class name without namespaces.
std::string layer_type_name(std::type_index type);

}  // namespace stepgrad::nn
