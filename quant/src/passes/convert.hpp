#pragma once

#include <optional>

#include "passes/edit.hpp"
#include "passes/places.hpp"

namespace stepgrad::quant {

/// What `convert_places` puts in the place of a quanter.
struct Conversion {
  std::optional<Grid> grid;  ///< Absent to leave its values in float.
  bool remain_weight = false;
};

/// Replaces the quanter at each place of a model's `named_layers()` as `decide` says, and sets
/// evaluation mode.
void convert_places(const nn::Named<nn::Layer*>& layers, Edit& edit,
                    const std::function<Conversion(const Place&, const Quanter&)>& decide);

}  // namespace stepgrad::quant
