#pragma once

#include "plan/analysis.hpp"

namespace stepgrad::quant {

/// What the ops of a graph say of themselves at one batch size, and what that will cost.
class Inference {
 public:
  /// Throws at the first node that its op or a limit refuses. Only users' ops are run, and for them
  /// `constants` are folded as far as they need.
  Inference(const Analysis& analysis, int64_t batch, const Limits& limits, Tensors& constants);

  detail::Types types;                 ///< By value.
  std::vector<detail::Traits> traits;  ///< By node.
  std::map<int, Grid> users_grids;     ///< By value: what a user's op gave its result this time.

  double operations = 0;
  double operations_on_constants = 0;  ///< Those that making a plan takes.
  double kept_bytes = 0;               ///< Of folded constants, packed weights and epilogues.

 private:
  void count(const Analysis& analysis, int node, const Limits& limits);
};

}  // namespace stepgrad::quant
