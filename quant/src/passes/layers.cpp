#include <stepgrad/quant/layers.hpp>

#include <functional>

#include <stepgrad/autograd/math.hpp>
#include <stepgrad/nn/registry.hpp>

#include "core/fail.hpp"
#include "core/tensor_impl.hpp"

namespace stepgrad::quant {
namespace {

template <class... Layers>
bool register_types() {
  (nn::register_layer_type<Layers>(nn::layer_type_name(typeid(Layers))), ...);
  return true;
}

// Here, because a static link keeps this file in every program that has one of these layers.
[[maybe_unused]] const bool kRegistered =
    register_types<QuantedLinear, QuantedConv1d, QuantedConv2d, QuantedConvTranspose2d,
                   QuantedColumnParallelLinear, QuantedRowParallelLinear, Stub, Add, Subtract,
                   Multiply, Divide, Matmul, Concat>();

template <class F>
auto of_two(F operation) {
  return [=](const Tensors& x) { return operation(x[0], x[1]); };
}

}  // namespace

nn::Child ConvertibleQuantedLayer::weight_quanter(const std::string& name, const Tensor& weight,
                                                  WeightAxes axes) {
  Site site{.weight_shape = weight.shape(), .channel_axis = axes.output, .group_axis = axes.input};
  if (const auto shard = detail::impl(weight).shard) site.split = {shard->axis, shard->whole};
  return slots_.emplace_back(QuanterSlot{name, child(name, nullptr), weight, site}).child;
}

nn::Child ConvertibleQuantedLayer::activation_quanter(const std::string& name,
                                                      ActivationAxes axes) {
  Site site{.channel_axis = axes.axis, .channels = axes.channels};
  if (axes.split && distributed::size() > 1) {
    if (axes.channels < 1) detail::fail(name, "a split activation needs its number of channels");
    const auto [begin, end] = distributed::share_of(axes.channels);
    site.channels = end - begin;
    site.split = {axes.axis, axes.channels};
  }
  return slots_.emplace_back(QuanterSlot{name, child(name, nullptr), {}, site}).child;
}

QuantedProduct::QuantedProduct(const nn::Product& layer, ActivationAxes input, WeightAxes axes)
    : weight(parameter("weight", layer.weight)),
      bias(parameter("bias", layer.bias)),
      input_quanter_(activation_quanter("input_quanter", input)),
      weight_quanter_(weight_quanter("weight_quanter", weight, axes)),
      operation_(layer.operation()),
      description_(layer.describe()) {}

Tensor QuantedProduct::forward(const Tensor& x) {
  const Tensor input = input_quanter_(x);
  return operation_(input, weight_quanter_(weight), bias);
}

QuantedLinear::QuantedLinear(const nn::Linear& layer)
    : QuantedProduct(layer, {-1, layer.weight.size(1)}, {}) {}

QuantedConv1d::QuantedConv1d(const nn::Conv1d& layer)
    : QuantedProduct(layer, {1, layer.weight.size(1) * layer.options.groups}, {}) {}

QuantedConv2d::QuantedConv2d(const nn::Conv2d& layer)
    : QuantedProduct(layer, {1, layer.weight.size(1) * layer.options.groups}, {}) {}

// A weight of [in, 1, ...] with a group per input, as in a depthwise layer, has one output per row.
QuantedConvTranspose2d::QuantedConvTranspose2d(const nn::ConvTranspose2d& layer)
    : QuantedProduct(layer, {1, layer.weight.size(0)},
                     layer.weight.size(1) == 1 && layer.options.groups == layer.weight.size(0)
                         ? WeightAxes{.output = 0, .input = 1}
                         : WeightAxes{.output = 1, .input = 0}) {}

QuantedColumnParallelLinear::QuantedColumnParallelLinear(const nn::ColumnParallelLinear& layer)
    : QuantedProduct(layer, {-1, layer.weight.size(1)}, {}) {}

QuantedRowParallelLinear::QuantedRowParallelLinear(const nn::RowParallelLinear& layer)
    : QuantedProduct(layer, {-1, layer.in_features, layer.options.input_is_parallel}, {}) {}

QuantedResult::QuantedResult(size_t inputs, std::function<Tensor(const Tensors&)> operation,
                             ActivationAxes axes)
    : quanter(activation_quanter("quanter", axes)),
      inputs_(inputs),
      operation_(std::move(operation)) {}

Tensors QuantedResult::forward_many(const Tensors& inputs) {
  if (inputs_ != 0 && inputs.size() != inputs_) {
    detail::fail(type_name(), "it takes {} inputs, not {}", inputs_, inputs.size());
  }
  return {quanter(operation_(inputs))};
}

Add::Add(ActivationAxes axes) : QuantedResult(2, of_two(std::plus()), axes) {}

Subtract::Subtract(ActivationAxes axes) : QuantedResult(2, of_two(std::minus()), axes) {}

Multiply::Multiply(ActivationAxes axes) : QuantedResult(2, of_two(std::multiplies()), axes) {}

Divide::Divide(ActivationAxes axes) : QuantedResult(2, of_two(std::divides()), axes) {}

Matmul::Matmul(ActivationAxes axes) : QuantedResult(2, of_two(matmul), axes) {}

Concat::Concat(int axis, ActivationAxes axes)
    : QuantedResult(
          0, [axis](const Tensors& x) { return concat(x, axis); }, axes) {}

}  // namespace stepgrad::quant
