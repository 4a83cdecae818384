#include "support/op_functions.hpp"

#include <cmath>

#include <stepgrad/stepgrad.hpp>

#include "autograd/onnx_ops.hpp"
#include "support/named_op.hpp"

namespace stepgrad::testing {
namespace {

using X = const Tensor&;

Tensor fixed(const Shape& shape) { return Generator(7).normal(shape); }

Grid grid(Format format, Granularity granularity = {}) {
  return {format, granularity, full(granularity.steps_shape({1, 4, 6, 6}), 0.25)};
}

const LossOptions kTerms{Reduction::None};

}  // namespace

std::vector<std::function<Tensor(X)>> op_functions() {
  return {
      relu,
      relu6,
      sigmoid,
      swish,
      hardswish,
      hardsigmoid,
      gelu,
      softplus,
      sign,
      stepgrad::clone,
      [](X x) { return tanh(x) + exp(x) - log(abs(x) + 1) * sqrt(abs(x)) / 3; },
      [](X x) { return floor(x) + round(-x) + pow(2, x); },
      [](X x) { return detail::erf(x) + detail::ceil(x); },
      [](X x) { return minimum(x, 0.5) + maximum(fixed({6}), x); },
      [](X x) { return clamp(x, -0.5F, 1) + clamp(x, 0, INFINITY) + clamp(x, -INFINITY, 0); },
      [](X x) {
        return concat({round(x) == 0, round(x) != 1, x<0, x <= 1, x> 0, x >= 1}, 1);
      },
      [](X x) { return leaky_relu(x, 0.2F) + prelu(x, fixed({4})) + dropout(x, 0); },
      [](X x) { return softmax(x, 1) + log_softmax(x); },
      [](X x) {
        return sum(x, {2, 3}) + mean(x, {-1, -2}) + stddev(x, {2, 3}, {.correction = 0});
      },
      [](X x) { return min(x, 1, {.keepdim = true}) + max(x, 3, {.keepdim = true}); },
      [](X x) { return argmax(x, 1); },
      [](X x) { return cast(x * 10, DType::Int32); },
      [](X x) { return matmul(matmul(x, transpose(x, 2, 3)), fixed({6})); },
      [](X x) {
        return reshape(x, {x.size(0), 2, 72});
      },
      [](X x) {
        return reshape(x, {x.size(0) * 4, 36});
      },
      [](X x) {
        return squeeze(unsqueeze(flatten(permute(x, {0, 2, 3, 1}), 1, 2), -1), 3);
      },
      [](X x) { return slice(slice(x, 2, 1, -1, 2), 3, -4); },
      [](X x) {
        return pad(x, {1, 2, -1, 0}, {.value = 3});
      },
      [](X x) {
        return pad(x, {1, 2}, {PaddingMode::Reflect});
      },
      [](X x) {
        return pad(x, {1, 2}, {PaddingMode::Replicate});
      },
      [](X x) {
        return pad(x, {1, 2}, {PaddingMode::Circular});
      },
      [](X x) {
        return expand(unsqueeze(x, 1), {x.size(0), 3, 4, -1, 6});
      },
      [](X x) {
        return concat({detail::expand_batch(fixed({6}), x, {1, 6, 6}), x}, 1);
      },
      [](X x) {
        return detail::gather(x, 2, tensor<int64_t>({5, -2, 0}));
      },
      [](X x) {
        return detail::gather(fixed({4, 3}), 0, argmax(x, 1));
      },
      [](X x) {
        return interpolate(x, {9, 4}) + interpolate(x, {9, 4}, {InterpolationMode::Linear});
      },
      [](X x) {
        return detail::resize(x, {{-1, 10, 1.7F}}, {.nearest = detail::Nearest::Ceil});
      },
      [](X x) { return max_pool1d(flatten(x, 2), 4) + adaptive_avg_pool1d(flatten(x, 2), 9); },
      [](X x) {
        return integer_mean(fake_quantize(x, grid({})), {2, 3});
      },
      [](X x) { return integer_avg_pool2d(max_pool2d(fake_quantize(x, grid({})), 2), 3, false); },
      [](X x) { return integer_adaptive_avg_pool2d(fake_quantize(x, grid({})), 1); },
      [](X x) { return max_pool2d(x, 2) + adaptive_max_pool2d(x, 3) + adaptive_avg_pool2d(x, 3); },
      [](X x) {
        return max_pool2d(x, {3, 2}, {2, 1, {1, 2}, true});
      },
      [](X x) {
        return avg_pool2d(x, 3, {2, 1, true, false});
      },
      [](X x) {
        return conv2d(x, fixed({6, 2, 3, 2}), {}, {{2, 1}, Padding::same(), {1, 2}, 2});
      },
      [](X x) {
        return conv1d(flatten(x, 2), fixed({3, 4, 3}), fixed({3}), {.stride = 2});
      },
      [](X x) {
        return conv_transpose2d(x, fixed({4, 3, 3, 3}), {}, {2, 1, 1, 2});
      },
      [](X x) {
        return conv_transpose2d(x, fixed({4, 3, 2, 2}), fixed({3}), {.padding = 2});
      },
      [](X x) {
        return linear(x, fixed({3, 6}), fixed({3}));
      },
      [](X x) { return batch_norm(x, fixed({4}), ones({4}), {}, {}, {.eps = 0.5F}); },
      [](X x) {
        return group_norm(x, 2) + layer_norm(x, {6, 6});
      },
      [](X x) {
        return quantize(x, grid({Encoding::Unsigned, 3}));
      },
      [](X x) { return dequantize(quantize(x, grid({})), grid({})); },
      [](X x) {
        return fake_quantize(x, grid({Encoding::Narrow, 2}));
      },
      [](X x) { return fake_quantize(x, grid({Encoding::E4M3}, per_channel(1))); },
      [](X x) {
        return cross_entropy(x, argmax(-x, 1), {Reduction::None, 0.1F});
      },
      [](X x) {
        return cross_entropy(x, argmax(-x, 1), {Reduction::None, 0, fixed({4}), 2});
      },
      [](X x) { return mse_loss(x, relu(x), kTerms) + l1_loss(x, relu(x), kTerms); },
      [](X x) { return binary_cross_entropy(sigmoid(x), sigmoid(-x), kTerms); },
      [](X x) { return binary_cross_entropy_with_logits(x, sigmoid(-x), kTerms); },
      [](X x) { return kl_div(log_softmax(x), softmax(-x), {Reduction::None}); },
  };
}

}  // namespace stepgrad::testing
