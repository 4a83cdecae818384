#pragma once

#include <stepgrad/core/tensor.hpp>

namespace stepgrad {

/// With `training`, `batch_norm` uses the batch's statistics and updates the running ones.
struct BatchNormFuncOptions {
  bool training = false;
  float momentum = 0.1F;
  float eps = 1e-5F;
  bool synchronized = false;  ///< Whether the batch is that of all ranks together.
};

/// Normalizes each channel of [N, C, ...]; training may omit the running statistics.
Tensor batch_norm(const Tensor& x, const Tensor& running_mean, const Tensor& running_var,
                  const Tensor& weight = {}, const Tensor& bias = {},
                  BatchNormFuncOptions options = {});

/// Normalizes each sample of [N, C, ...] within groups of channels.
Tensor group_norm(const Tensor& x, int64_t groups, const Tensor& weight = {},
                  const Tensor& bias = {}, float eps = 1e-5F);

/// Normalizes over the last axes, which must have `normalized_shape`.
Tensor layer_norm(const Tensor& x, const Shape& normalized_shape, const Tensor& weight = {},
                  const Tensor& bias = {}, float eps = 1e-5F);

}  // namespace stepgrad
