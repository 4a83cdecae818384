#pragma once

#include <optional>

#include "passes/edit.hpp"
#include "passes/places.hpp"

namespace stepgrad::quant {

/// What becomes of a quanter.
struct Fate {
  std::optional<Grid> grid;  ///< Absent to leave its values in float.
  bool remain_weight = false;
};

/// Replaces the quanter at each place as `decide` says, and sets evaluation mode.
void convert_places(nn::Layer& model, Edit& edit,
                    const std::function<Fate(const Place&, const Quanter&)>& decide);

}  // namespace stepgrad::quant
