#pragma once

#include "passes/rules.hpp"

namespace stepgrad::quant {

/// Where graph layers have placed quanters, moves the products' choices of a quanter for their
/// input to the Stub that quantizes it for all its readers.
void follow_placement(std::vector<Choice>& choices);

}  // namespace stepgrad::quant
