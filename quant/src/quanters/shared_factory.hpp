#pragma once

#include <stepgrad/quant/quanter.hpp>

namespace stepgrad::detail {

struct SharedFactory {
  /// What all copies of a `shared` factory have in common; null for the others.
  static const void* identity(const quant::QuanterFactory& factory) {
    return factory.identity_.get();
  }
};

}  // namespace stepgrad::detail
