#pragma once

#include <span>

#include "plan/plan.hpp"

namespace stepgrad::quant {

/// The steps from where the stretch before ends.
struct Stretch {
  size_t end;
  bool in_team;  ///< Whether they gain by `with_team`.
};

/// A plan with its weights packed for this CPU.
struct Program {
  std::shared_ptr<const Plan> plan;
  std::vector<std::shared_ptr<const detail::kernels::IntegerConv>> kernels;  ///< By step.
  std::vector<std::optional<detail::kernels::Lattice>> lattices;  ///< By buffer, if it holds codes.
  std::vector<Stretch> stretches;
};

/// Runs the steps on `times` as many samples as they were planned for, from sample `first` of the
/// externals on.
void execute(const Program& program, int64_t first, int64_t times,
             std::span<std::byte* const> externals);

}  // namespace stepgrad::quant
