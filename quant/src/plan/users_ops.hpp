#pragma once

#include "plan/inference.hpp"

namespace stepgrad::quant {

/// Runs users' ops, which cannot state their result's type, on made-up operands.
class UsersOps {
 public:
  struct Range {
    float low;
    float high;
  };

  /// Made-up floats lie within `floats`, and integers reach from 0 to its high end, or to 1.
  UsersOps(const Analysis& analysis, const Inference& so_far, Tensors& constants,
           Range floats = {0, 1})
      : analysis_(analysis),
        so_far_(so_far),
        constants_(constants),
        floats_(floats),
        values_(constants.size()) {}

  /// A result of the node. All nodes before it must have been inferred.
  Tensor run(int node);
  /// What the node that made a value's codes gives when the graph runs up to it on made-up inputs.
  Tensor codes_behind_graph(int value) { return run_behind_graph(source_of_codes(value)); }

 private:
  Tensor run_behind_graph(int node);
  int source_of_codes(int value) const;
  Tensor arbitrary(int value);

  const Analysis& analysis_;
  const Inference& so_far_;
  Tensors& constants_;
  Range floats_;
  Tensors values_;  // By value.
};

}  // namespace stepgrad::quant
