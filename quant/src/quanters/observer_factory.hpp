#pragma once

#include <stepgrad/quant/quanter.hpp>

#include "core/kernels/quantize.hpp"

namespace stepgrad::quant {

/// Makes a Kind for each site. A bad format throws at once, where the config is written.
template <class Kind, class... Options>
QuanterFactory observer_factory(const Spec& spec, Options... options) {
  detail::kernels::check_format("observer", spec.format);
  return [=](const Site& site) { return std::make_shared<Kind>(spec, site, options...); };
}

}  // namespace stepgrad::quant
