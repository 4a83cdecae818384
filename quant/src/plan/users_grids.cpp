#include "plan/users_grids.hpp"

#include <algorithm>
#include <array>

#include "plan/users_ops.hpp"

namespace stepgrad::quant {

using namespace detail;

bool keeps_its_grid(const Plan& plan, int value) {
  if (!plan.grids[value]) return false;
  if (plan.fixed_grid(value) != nullptr) return true;
  const kernels::Lattice planned = kernels::Lattices(plan.grids[value]->grid)[0];
  const kernels::AnyValues made_up;
  Tensors constants = plan.constants;
  const auto agrees = [&](UsersOps::Range inputs) {
    try {
      const auto coded = Coded::of(
          UsersOps(plan.analysis, plan.inferred, constants, inputs).codes_behind_graph(value));
      return coded && coded->kind().has_one_step() && kernels::Lattices(coded->grid)[0] == planned;
    } catch (const std::exception&) {
      // The model is not for such inputs.
      return true;
    }
  };
  // They lie far apart, since a step may be rounded to a power of two, or be bounded on one side.
  constexpr std::array<UsersOps::Range, 4> kInputs = {
      {{0, 0x1p-8F}, {-1, 1}, {0, 256}, {-256, 256}}};
  return std::ranges::all_of(kInputs, agrees);
}

}  // namespace stepgrad::quant
