#pragma once

#include <stepgrad/autograd/activations.hpp>
#include <stepgrad/autograd/interpolate.hpp>
#include <stepgrad/autograd/pooling.hpp>
#include <stepgrad/nn/layer.hpp>

namespace stepgrad::nn {

/// Any function of one tensor as a layer.
class Lambda : public Layer {
 public:
  explicit Lambda(std::function<Tensor(const Tensor&)> function, std::string description = {})
      : function_(std::move(function)), description_(std::move(description)) {}
  std::string describe() const override { return description_; }

 protected:
  Tensor forward(const Tensor& x) override { return function_(x); }

 private:
  std::function<Tensor(const Tensor&)> function_;
  std::string description_;
};

/// Returns its input.
struct Identity : Lambda {
  Identity();
};

/// Each of these calls the function of the same name.
struct ReLU : Lambda {
  ReLU() : Lambda(relu) {}
};
struct ReLU6 : Lambda {
  ReLU6() : Lambda(relu6) {}
};
struct LeakyReLU : Lambda {
  explicit LeakyReLU(float negative_slope = 0.01F);
};
struct Sigmoid : Lambda {
  Sigmoid() : Lambda(sigmoid) {}
};
struct Tanh : Lambda {
  Tanh() : Lambda(tanh) {}
};
struct Swish : Lambda {
  Swish() : Lambda(swish) {}
};
struct Hardswish : Lambda {
  Hardswish() : Lambda(hardswish) {}
};
struct Hardsigmoid : Lambda {
  Hardsigmoid() : Lambda(hardsigmoid) {}
};
struct GELU : Lambda {
  GELU() : Lambda(gelu) {}
};
struct Softmax : Lambda {
  explicit Softmax(int axis = -1);
};
struct Flatten : Lambda {
  explicit Flatten(int first = 1, int last = -1);
};
struct MaxPool2d : Lambda {
  explicit MaxPool2d(Pair kernel, const MaxPool2dOptions& options = {});
};
struct AvgPool2d : Lambda {
  explicit AvgPool2d(Pair kernel, const AvgPool2dOptions& options = {});
};
struct AdaptiveMaxPool2d : Lambda {
  explicit AdaptiveMaxPool2d(Pair output);
};
struct AdaptiveAvgPool2d : Lambda {
  explicit AdaptiveAvgPool2d(Pair output);
};
struct MaxPool1d : Lambda {
  explicit MaxPool1d(int64_t kernel, const MaxPool1dOptions& options = {});
};
struct AvgPool1d : Lambda {
  explicit AvgPool1d(int64_t kernel, const AvgPool1dOptions& options = {});
};
struct AdaptiveMaxPool1d : Lambda {
  explicit AdaptiveMaxPool1d(int64_t output);
};
struct AdaptiveAvgPool1d : Lambda {
  explicit AdaptiveAvgPool1d(int64_t output);
};

/// Give either the `size` of the axes after the channels, or a whole `scale_factor` for them all.
struct UpsampleOptions {
  Shape size = {};
  double scale_factor = 0;
  InterpolationMode mode = InterpolationMode::Nearest;
  bool align_corners = false;
};

/// `interpolate` as a layer.
struct Upsample : Lambda {
  explicit Upsample(const UpsampleOptions& options);
};

/// A leaky ReLU that learns one slope, or one per channel.
class PReLU : public Layer {
 public:
  explicit PReLU(int64_t slopes = 1, float initial = 0.25F)
      : weight(parameter("weight", full({slopes}, initial))) {}
  const Tensor weight;

 protected:
  Tensor forward(const Tensor& x) override { return prelu(x, weight); }
};

/// `dropout` in training, and nothing in evaluation.
class Dropout : public Layer {
 public:
  explicit Dropout(float p = 0.5F);
  /// Gives each rank masks of its own, as data-parallel training wants.
  void draw_per_rank(bool separate = true) { per_rank_ = separate; }
  std::string describe() const override;

 protected:
  Tensor forward(const Tensor& x) override;

 private:
  float p_;
  bool per_rank_ = false;
};

}  // namespace stepgrad::nn
