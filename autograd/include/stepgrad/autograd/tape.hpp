#pragma once

#include <stepgrad/core/tensor.hpp>

namespace stepgrad {

/// Adds the gradient of a one-element `loss` to every leaf that requires one, and frees the tape.
void backward(const Tensor& loss);
/// The same for any `output`, given the gradient that arrives at it.
void backward(const Tensor& output, const Tensor& upstream);

/// The same values and memory, cut off from the tape.
Tensor detach(const Tensor& x);

/// While one lives, the calling thread's ops are not recorded for backward.
class NoGrad {
 public:
  NoGrad();
  NoGrad(const NoGrad&) = delete;
  NoGrad& operator=(const NoGrad&) = delete;
  ~NoGrad();
};

/// While one lives, the calling thread's ops run one by one, with the same forward results.
class NoFusion {
 public:
  NoFusion();
  NoFusion(const NoFusion&) = delete;
  NoFusion& operator=(const NoFusion&) = delete;
  ~NoFusion();
};

/// While one lives, the calling thread's `backward` may round the gradients of quantized layers to
/// 16 or 8 bits, which is faster.
class RoundedGradients {
 public:
  RoundedGradients();
  RoundedGradients(const RoundedGradients&) = delete;
  RoundedGradients& operator=(const RoundedGradients&) = delete;
  ~RoundedGradients();
};

}  // namespace stepgrad
