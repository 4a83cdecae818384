#pragma once

#include "plan/plan.hpp"

namespace stepgrad::quant {

/// The grid of an activation with one integer step.
struct KnownGrid {
  Grid grid;
  bool fixed;  ///< False if a user's op gave it, which may take it from the values.
};
/// By value.
using Grids = std::vector<std::optional<KnownGrid>>;

/// Fills in a plan's steps and buffers.
void add_steps(Plan& plan, const Grids& grids);

}  // namespace stepgrad::quant
