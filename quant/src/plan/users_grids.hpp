#pragma once

#include "plan/plan.hpp"

namespace stepgrad::quant {

/// Whether a value has a grid in Plan::grids that an export may write down. A user's op can only be
/// tried: its grid counts unless it turns out otherwise for some made-up input of the graph.
bool keeps_its_grid(const Plan& plan, int value);

}  // namespace stepgrad::quant
