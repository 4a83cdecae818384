#pragma once

#include <algorithm>
#include <string>

#include <stepgrad/nn/layer.hpp>

#include "core/fail.hpp"

namespace stepgrad::detail {

/// Calls visit(path, layer) for `layer` and all within it under every name they have, parents
/// first.
template <class F>
void walk(const nn::Layer& layer, const std::string& path, const F& visit) {
  constexpr int kDeepest = 256;
  if (std::ranges::count(path, '.') > kDeepest) {
    fail(layer.type_name(), "layers are nested over {} deep; does one contain itself?", kDeepest);
  }
  visit(path, const_cast<nn::Layer&>(layer));
  for (const auto& [name, slot] : layer.named_children()) {
    if (slot) walk(*slot, dotted(path, name), visit);
  }
}

}  // namespace stepgrad::detail
