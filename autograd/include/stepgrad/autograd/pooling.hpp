#pragma once

#include <stepgrad/core/pair.hpp>
#include <stepgrad/core/tensor.hpp>

namespace stepgrad {

/// The options of max pooling; a stride of 0 stands for the kernel's size.
struct MaxPool2dOptions {
  Pair stride = 0;
  Pair padding = 0;
  Pair dilation = 1;
  bool ceil_mode = false;
};

/// The options of average pooling; a stride of 0 stands for the kernel's size.
struct AvgPool2dOptions {
  Pair stride = 0;
  Pair padding = 0;
  bool ceil_mode = false;
  bool count_include_pad = true;
};

/// MaxPool2dOptions for one axis.
struct MaxPool1dOptions {
  int64_t stride = 0;
  int64_t padding = 0;
  int64_t dilation = 1;
  bool ceil_mode = false;
};

/// AvgPool2dOptions for one axis.
struct AvgPool1dOptions {
  int64_t stride = 0;
  int64_t padding = 0;
  bool ceil_mode = false;
  bool count_include_pad = true;
};

/// The maximum of each window of [N, C, H, W].
Tensor max_pool2d(const Tensor& x, Pair kernel, const MaxPool2dOptions& options = {});
/// The mean of each window of [N, C, H, W].
Tensor avg_pool2d(const Tensor& x, Pair kernel, const AvgPool2dOptions& options = {});
/// Max pooling with the windows that give an output of this size.
Tensor adaptive_max_pool2d(const Tensor& x, Pair output);
/// Average pooling with the windows that give an output of this size.
Tensor adaptive_avg_pool2d(const Tensor& x, Pair output);

/// The same four for [N, C, L].
Tensor max_pool1d(const Tensor& x, int64_t kernel, const MaxPool1dOptions& options = {});
Tensor avg_pool1d(const Tensor& x, int64_t kernel, const AvgPool1dOptions& options = {});
Tensor adaptive_max_pool1d(const Tensor& x, int64_t output);
Tensor adaptive_avg_pool1d(const Tensor& x, int64_t output);

}  // namespace stepgrad
