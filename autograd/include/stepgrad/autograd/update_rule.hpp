#pragma once

#include <limits>

#include <stepgrad/core/tensor.hpp>

namespace stepgrad {

/// How every optimizer moves a parameter p by its usual update u, which has no weight decay here.
struct UpdateRule {
  /// p * exp(-gain * u) if true, else p - gain * unit * u.
  bool multiplicative = false;
  float gain = 1;
  float lowest = -std::numeric_limits<float>::infinity();
  float highest = std::numeric_limits<float>::infinity();
  Tensor unit = {};  ///< Of p's shape, read at each step; undefined for 1.
};

/// Attaches a rule to a parameter, such as one that keeps a quantization step positive.
void set_update_rule(const Tensor& parameter, UpdateRule rule);

}  // namespace stepgrad
