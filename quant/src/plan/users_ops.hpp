#pragma once

#include "plan/inference.hpp"

namespace stepgrad::quant {

/// Runs users' ops, which cannot state their result's type, on made-up operands.
class UsersOps {
 public:
  UsersOps(const Analysis& analysis, const Inference& so_far, Tensors& constants)
      : analysis_(analysis), so_far_(so_far), constants_(constants), values_(constants.size()) {}

  /// A result of the node. All nodes before it must have been inferred.
  Tensor run(int node);

 private:
  Tensor arbitrary(int value);
  Tensor run_behind_graph(int node);

  const Analysis& analysis_;
  const Inference& so_far_;
  Tensors& constants_;
  Tensors values_;  // By value.
};

}  // namespace stepgrad::quant
