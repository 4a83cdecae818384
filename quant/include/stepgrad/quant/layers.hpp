#pragma once

#include <stepgrad/nn/parallel.hpp>
#include <stepgrad/quant/quanter.hpp>

namespace stepgrad::quant {

/// The axes of a weight's output and input channels.
struct WeightAxes {
  int output = 0;
  int input = 1;
};

/// An activation's channel axis and, for steps per channel, its size.
struct ActivationAxes {
  int axis = 1;
  int64_t channels = 0;
  bool split = false;  ///< Whether each rank has only its share of the channels.
};

/// A place for a quanter in a layer.
struct QuanterSlot {
  std::string name;
  nn::Child child;
  Tensor weight;  ///< Undefined for an activation.
  Site site;
};

/// A layer with slots that `prepare` fills with quanters and `convert` with their integer forms.
/// Until then the slots pass values through, so it works as a float layer too.
class ConvertibleQuantedLayer : public nn::Layer {
 public:
  /// Its slots, in the order in which they were declared.
  const std::vector<QuanterSlot>& quanter_slots() const { return slots_; }

 protected:
  /// Declares the slot that every use of `weight` must pass through, since it will hold codes.
  nn::Child weight_quanter(const std::string& name, const Tensor& weight, WeightAxes axes = {});
  /// Declares a slot for an activation.
  nn::Child activation_quanter(const std::string& name, ActivationAxes axes = {});

 private:
  std::vector<QuanterSlot> slots_;
};

/// A linear or convolution layer, on the same tensors, with its input and weight quantized.
class QuantedProduct : public ConvertibleQuantedLayer {
 public:
  const Tensor weight;
  const Tensor bias;
  std::string describe() const override { return description_; }

 protected:
  QuantedProduct(const nn::Product& layer, ActivationAxes input, WeightAxes axes);
  Tensor forward(const Tensor& x) override;

 private:
  nn::Child input_quanter_;
  nn::Child weight_quanter_;
  nn::Product::Operation operation_;
  std::string description_;
};

/// What `prepare` puts in the place of each built-in product.
struct QuantedLinear : QuantedProduct {
  explicit QuantedLinear(const nn::Linear& layer);
};
struct QuantedConv1d : QuantedProduct {
  explicit QuantedConv1d(const nn::Conv1d& layer);
};
struct QuantedConv2d : QuantedProduct {
  explicit QuantedConv2d(const nn::Conv2d& layer);
};
struct QuantedConvTranspose2d : QuantedProduct {
  explicit QuantedConvTranspose2d(const nn::ConvTranspose2d& layer);
};
struct QuantedColumnParallelLinear : QuantedProduct {
  explicit QuantedColumnParallelLinear(const nn::ColumnParallelLinear& layer);
};
struct QuantedRowParallelLinear : QuantedProduct {
  explicit QuantedRowParallelLinear(const nn::RowParallelLinear& layer);
};

/// Quantizes whatever passes through it, such as a value before a residual fork.
class Stub : public ConvertibleQuantedLayer {
 public:
  explicit Stub(ActivationAxes axes = {}) : quanter(activation_quanter("quanter", axes)) {}
  const nn::Child quanter;

 protected:
  Tensor forward(const Tensor& x) override { return quanter(x); }
};

/// An op of several tensors whose result is quantized as an activation.
class QuantedResult : public ConvertibleQuantedLayer {
 public:
  const nn::Child quanter;

 protected:
  /// `inputs` is the number that it takes, or 0 for any.
  QuantedResult(size_t inputs, std::function<Tensor(const Tensors&)> operation,
                ActivationAxes axes);
  Tensors forward_many(const Tensors& inputs) override;

 private:
  size_t inputs_;
  std::function<Tensor(const Tensors&)> operation_;
};

/// Arithmetic on two tensors, and the joining of any number, with the result quantized.
struct Add : QuantedResult {
  explicit Add(ActivationAxes axes = {});
};
struct Subtract : QuantedResult {
  explicit Subtract(ActivationAxes axes = {});
};
struct Multiply : QuantedResult {
  explicit Multiply(ActivationAxes axes = {});
};
struct Divide : QuantedResult {
  explicit Divide(ActivationAxes axes = {});
};
struct Matmul : QuantedResult {
  explicit Matmul(ActivationAxes axes = {});
};
struct Concat : QuantedResult {
  explicit Concat(int axis = 1, ActivationAxes axes = {});
};

}  // namespace stepgrad::quant
