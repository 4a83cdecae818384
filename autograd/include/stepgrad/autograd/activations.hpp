#pragma once

#include <stepgrad/core/tensor.hpp>

namespace stepgrad {

/// The activations as PyTorch defines them; `swish` is its SiLU and `gelu` the exact form.
Tensor relu(const Tensor& x);
Tensor relu6(const Tensor& x);
Tensor leaky_relu(const Tensor& x, float negative_slope = 0.01F);
Tensor sigmoid(const Tensor& x);
Tensor tanh(const Tensor& x);
Tensor swish(const Tensor& x);
Tensor hardswish(const Tensor& x);
Tensor hardsigmoid(const Tensor& x);
Tensor gelu(const Tensor& x);
Tensor softplus(const Tensor& x);

/// A leaky ReLU with one learned slope, or one for each index of axis 1.
Tensor prelu(const Tensor& x, const Tensor& weight);

/// exp(x) normalized to sum to 1 along an axis.
Tensor softmax(const Tensor& x, int axis = -1);
/// The logarithm of `softmax`, without its underflow.
Tensor log_softmax(const Tensor& x, int axis = -1);

/// Zeroes each value with probability `p`, by the default generator, and scales up the rest.
Tensor dropout(const Tensor& x, float p = 0.5F);

}  // namespace stepgrad
