#include <stepgrad/nn/products.hpp>

#include <cmath>

#include <stepgrad/nn/init.hpp>

#include "core/fail.hpp"
#include "core/tensor_impl.hpp"

namespace stepgrad::nn {
namespace {

// [first, second / groups, kernel...].
Shape weight_shape(std::string_view layer, int64_t first, int64_t second, int64_t groups,
                   Shape kernel) {
  if (groups < 1 || first % groups != 0 || second % groups != 0) {
    detail::fail(layer, "{} and {} channels do not both divide into {} groups", first, second,
                 groups);
  }
  kernel.insert(kernel.begin(), {first, second / groups});
  for (const int64_t size : kernel) {
    if (size < 1) detail::fail(layer, "the weight would have shape {}", to_string(kernel));
  }
  return kernel;
}

// PyTorch draws the weight and then the bias, both uniform within 1 / sqrt(fan in).
template <class L, class... Options>
L drawn(const Shape& shape, int64_t outputs, bool bias, const Options&... options) {
  const auto fan_in = static_cast<float>(detail::extent(shape, 1, static_cast<int>(shape.size())));
  const float limit = 1 / std::sqrt(fan_in);
  const Tensor weight = init::uniform(shape, -limit, limit);
  return L(weight, bias ? init::uniform({outputs}, -limit, limit) : Tensor(), options...);
}

template <class Options>
std::string described(const Options& options) {
  std::string text;
  const auto add = [&](std::string_view name, Pair value) {
    if (value == Pair(1)) return;
    text += fmt::format(", {} {}", name, value.h) +
            (value.h == value.w ? "" : fmt::format("x{}", value.w));
  };
  add("stride", options.stride);
  add("dilation", options.dilation);
  add("groups", options.groups);
  return text;
}

template <class Options>
Product::Operation bound(Tensor (*op)(const Tensor&, const Tensor&, const Tensor&, const Options&),
                         const Options& options) {
  return [=](const Tensor& x, const Tensor& weight, const Tensor& bias) {
    return op(x, weight, bias, options);
  };
}

}  // namespace

Product::Product(const Tensor& initial_weight, const Tensor& initial_bias, Operation operation,
                 const std::string& options)
    : weight(parameter("weight", initial_weight)),
      bias(parameter("bias", initial_bias)),
      operation_(std::move(operation)),
      description_("weight " + to_string(weight.shape()) + options) {}

Linear::Linear(const Tensor& weight, const Tensor& bias) : Product(weight, bias, linear, "") {}

Linear::Linear(int64_t in_features, int64_t out_features, LinearOptions options)
    : Linear(drawn<Linear>(weight_shape("Linear", out_features, in_features, 1, {}), out_features,
                           options.bias)) {}

Conv1d::Conv1d(const Tensor& weight, const Tensor& bias, const Conv1dOptions& options)
    : Product(weight, bias, bound(conv1d, options), described(options)), options(options) {}

Conv1d::Conv1d(int64_t in_channels, int64_t out_channels, int64_t kernel,
               const Conv1dOptions& options)
    : Conv1d(
          drawn<Conv1d>(weight_shape("Conv1d", out_channels, in_channels, options.groups, {kernel}),
                        out_channels, options.bias, options)) {}

Conv2d::Conv2d(const Tensor& weight, const Tensor& bias, const Conv2dOptions& options)
    : Product(weight, bias, bound(conv2d, options), described(options)), options(options) {}

Conv2d::Conv2d(int64_t in_channels, int64_t out_channels, Pair kernel, const Conv2dOptions& options)
    : Conv2d(drawn<Conv2d>(
          weight_shape("Conv2d", out_channels, in_channels, options.groups, {kernel.h, kernel.w}),
          out_channels, options.bias, options)) {}

ConvTranspose2d::ConvTranspose2d(const Tensor& weight, const Tensor& bias,
                                 const ConvTranspose2dOptions& options)
    : Product(weight, bias, bound(conv_transpose2d, options), described(options)),
      options(options) {}

ConvTranspose2d::ConvTranspose2d(int64_t in_channels, int64_t out_channels, Pair kernel,
                                 const ConvTranspose2dOptions& options)
    : ConvTranspose2d(
          drawn<ConvTranspose2d>(weight_shape("ConvTranspose2d", in_channels, out_channels,
                                              options.groups, {kernel.h, kernel.w}),
                                 out_channels, options.bias, options)) {}

}  // namespace stepgrad::nn
