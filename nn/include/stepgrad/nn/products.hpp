#pragma once

#include <stepgrad/autograd/conv.hpp>
#include <stepgrad/nn/layer.hpp>

namespace stepgrad::nn {

/// The options of `Linear`.
struct LinearOptions {
  bool bias = true;
};

/// What the linear and convolution layers share; building one on given tensors ties them.
class Product : public Layer {
 public:
  /// The layer's operation on other operands.
  using Operation =
      std::function<Tensor(const Tensor& x, const Tensor& weight, const Tensor& bias)>;

  const Tensor weight;
  const Tensor bias;  ///< Undefined for a layer without one.

  /// The operation with this layer's options bound.
  const Operation& operation() const { return operation_; }
  std::string describe() const override { return description_; }

 protected:
  /// Registers the tensors; `options` is text for `describe`.
  Product(const Tensor& initial_weight, const Tensor& initial_bias, Operation operation,
          const std::string& options);
  Tensor forward(const Tensor& x) override { return operation_(x, weight, bias); }

 private:
  Operation operation_;
  std::string description_;
};

/// x [..., in] to [..., out].
class Linear : public Product {
 public:
  Linear(int64_t in_features, int64_t out_features, LinearOptions options = {});
  /// Builds it on given tensors.
  explicit Linear(const Tensor& weight, const Tensor& bias = {});
};

/// A convolution of [N, C, L].
class Conv1d : public Product {
 public:
  Conv1d(int64_t in_channels, int64_t out_channels, int64_t kernel,
         const Conv1dOptions& options = {});
  /// Builds it on given tensors.
  explicit Conv1d(const Tensor& weight, const Tensor& bias = {}, const Conv1dOptions& options = {});
  const Conv1dOptions options;
};

/// A convolution of [N, C, H, W].
class Conv2d : public Product {
 public:
  Conv2d(int64_t in_channels, int64_t out_channels, Pair kernel, const Conv2dOptions& options = {});
  /// Builds it on given tensors.
  explicit Conv2d(const Tensor& weight, const Tensor& bias = {}, const Conv2dOptions& options = {});
  const Conv2dOptions options;
};

/// A transposed convolution of [N, C, H, W].
class ConvTranspose2d : public Product {
 public:
  ConvTranspose2d(int64_t in_channels, int64_t out_channels, Pair kernel,
                  const ConvTranspose2dOptions& options = {});
  /// Builds it on given tensors.
  explicit ConvTranspose2d(const Tensor& weight, const Tensor& bias = {},
                           const ConvTranspose2dOptions& options = {});
  const ConvTranspose2dOptions options;
};

}  // namespace stepgrad::nn
