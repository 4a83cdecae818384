#include <cmath>

#include "autograd/onnx_ops.hpp"
#include "support/checks.hpp"

namespace stepgrad::testing {
namespace {

// Values in [-2, 2] that keep clear of zero and of one another, so that no probe crosses a kink.
Tensor spread(const Shape& shape) {
  const int64_t count = zeros(shape).numel();
  const Tensor order = cast(tensor(default_generator().permutation(count)), DType::Float32);
  return reshape((order - std::floor(count / 2.0) + 0.4) * (4.0 / count), shape)
      .set_requires_grad();
}

Verdict differentiates(const std::function<Tensor()>& compute, const Tensors& leaves) {
  try {
    check_gradients(compute, leaves, {.eps = 2e-3F});
  } catch (const Error& error) {
    return {error.what()};
  }
  return {};
}

TEST_CASE("elementwise functions have the gradients that finite differences give") {
  manual_seed(1);
  const Tensor x = spread({3, 7});
  const std::vector<Tensor (*)(const Tensor&)> functions = {
      exp,  abs,      relu,  relu6, sigmoid, tanh,        swish,       hardswish,
      gelu, softplus, clone, floor, sign,    hardsigmoid, detail::erf, detail::ceil};
  for (size_t which = 0; which < functions.size(); ++which) {
    CAPTURE(which);
    CHECK(differentiates([&] { return functions[which](x * 3.5); }, {x}));
  }
  CHECK(differentiates([&] { return log(x + 3) * sqrt(x + 3); }, {x}));
  CHECK(differentiates([&] { return clamp(x, -1, 1) - leaky_relu(x, 0.2F); }, {x}));
  CHECK(differentiates([&] { return softmax(x, 0) + log_softmax(x); }, {x}));
  CHECK(differentiates([&] { return manual_seed(2), dropout(x); }, {x}));
}

TEST_CASE("broadcasting arithmetic has the gradients that finite differences give") {
  manual_seed(1);
  const Tensor a = spread({2, 1, 5});
  const Tensor b = spread({3, 1});
  CHECK(differentiates([&] { return (a + b) * (a - b); }, {a, b}));
  CHECK(differentiates([&] { return -a / (b + 3); }, {a, b}));
  CHECK(differentiates([&] { return pow(a + 3, b); }, {a, b}));
  CHECK(differentiates([&] { return minimum(a, b) * 2 + maximum(a, b); }, {a, b}));
  CHECK(differentiates([&] { return where(a > 0, a, b); }, {a, b}));
}

TEST_CASE("reductions and changes of shape have the gradients that finite differences give") {
  manual_seed(1);
  const Tensor x = spread({2, 3, 4});
  CHECK(differentiates([&] { return sum(x, {0, 2}) * mean(x); }, {x}));
  CHECK(differentiates([&] { return stddev(x, 1); }, {x}));
  CHECK(differentiates([&] { return min(x, 2, {.keepdim = true}) * max(x, 0); }, {x}));
  CHECK(differentiates([&] { return transpose(x, 0, 1); }, {x}));
  CHECK(differentiates([&] { return flatten(permute(x, {2, 0, 1}), 1); }, {x}));
  CHECK(differentiates([&] { return squeeze(unsqueeze(x, 1), 1); }, {x}));
  CHECK(differentiates([&] { return concat({x, slice(x, 2, 1, 4, 2)}, 2); }, {x}));
  for (const PaddingMode mode :
       {PaddingMode::Zeros, PaddingMode::Reflect, PaddingMode::Replicate, PaddingMode::Circular}) {
    CHECK(differentiates([&] { return pad(x, {2, 1, 1, 2}, {mode}); }, {x}));
  }
}

TEST_CASE("repeating and resizing have the gradients that finite differences give") {
  manual_seed(1);
  const Tensor x = spread({1, 3, 4});
  CHECK(differentiates([&] { return expand(x, {2, 3, -1, 4}); }, {x}));
  CHECK(differentiates([&] { return detail::expand_batch(x, zeros({5}), {-1, -1}); }, {x}));
  CHECK(differentiates(
      [&] {
        return detail::gather(x, 1, tensor<int64_t>({2, -1, 0, 2}, {2, 2}));
      },
      {x}));
  for (const InterpolationMode mode : {InterpolationMode::Nearest, InterpolationMode::Linear}) {
    CHECK(differentiates([&] { return interpolate(x, {9}, {mode}); }, {x}));
    CHECK(differentiates([&] { return detail::resize(x, {{1, 7, 2.5F}, {2, 3}}, {mode}); }, {x}));
  }
}

TEST_CASE("products have the gradients that finite differences give") {
  manual_seed(1);
  const Tensor x = spread({2, 4, 3, 4});
  const Tensor w = spread({4, 2, 2, 3});
  const Tensor b = spread({4});
  const Tensor m = spread({4, 4});
  const Conv2dOptions strided{.stride = {1, 2}, .padding = 1, .dilation = {2, 1}, .groups = 2};
  const ConvTranspose2dOptions transposed{
      .stride = 2, .padding = 1, .output_padding = 1, .groups = 2};
  CHECK(differentiates([&] { return conv2d(x, w, b, strided); }, {x, w, b}));
  CHECK(differentiates([&] { return conv_transpose2d(x, w, b, transposed); }, {x, w, b}));
  CHECK(differentiates([&] { return conv1d(flatten(x, 2), flatten(w, 2), b, {.groups = 2}); },
                       {x, w, b}));
  CHECK(differentiates([&] { return linear(x, m, b); }, {x, m, b}));
  CHECK(differentiates([&] { return linear(b, m, b); }, {m, b}));
  CHECK(differentiates([&] { return matmul(matmul(x, m), b); }, {x, m, b}));
}

TEST_CASE("pooling and normalization have the gradients that finite differences give") {
  manual_seed(1);
  const Tensor x = spread({2, 4, 4, 4});
  const Tensor w = spread({4});
  const Tensor b = spread({4});
  CHECK(differentiates([&] { return max_pool2d(x, 2); }, {x}));
  CHECK(differentiates([&] { return max_pool2d(x, 3, {.stride = 2, .padding = 1}); }, {x}));
  CHECK(differentiates([&] { return avg_pool2d(x, 3, {.stride = 2, .padding = 1}); }, {x}));
  CHECK(differentiates([&] { return adaptive_avg_pool2d(x, 3) + adaptive_max_pool2d(x, 3); }, {x}));
  CHECK(differentiates([&] { return max_pool1d(flatten(x, 2), 3) + avg_pool1d(flatten(x, 2), 3); },
                       {x}));
  CHECK(differentiates([&] { return prelu(x, w); }, {x, w}));
  CHECK(differentiates([&] { return batch_norm(x, {}, {}, w, b, {true}); }, {x, w, b}));
  CHECK(differentiates([&] { return batch_norm(x, arange(4), arange(4) + 1, w, b); }, {x, w, b}));
  CHECK(differentiates([&] { return group_norm(x, 2, w, b); }, {x, w, b}));
  CHECK(differentiates([&] { return layer_norm(x, {4}, w, b); }, {x, w, b}));
}

TEST_CASE("losses have the gradients that finite differences give") {
  manual_seed(1);
  const Tensor x = spread({3, 4});
  const Tensor t = spread({3, 4});
  const Tensor labels = tensor<int64_t>({2, 0, 3});
  CHECK(differentiates([&] { return cross_entropy(x, labels, {.label_smoothing = 0.1F}); }, {x}));
  CHECK(differentiates([&] { return cross_entropy(x, softmax(t)); }, {x, t}));
  const CrossEntropyOptions weighted{Reduction::Mean, 0.1F, tensor({1, 2, 0.5, 3}), 0};
  CHECK(differentiates([&] { return cross_entropy(x, labels, weighted); }, {x}));
  CHECK(differentiates([&] { return l1_loss(x, t + 0.1); }, {x, t}));
  CHECK(differentiates([&] { return mse_loss(x, t); }, {x, t}));
  CHECK(differentiates([&] { return binary_cross_entropy(sigmoid(x), sigmoid(t)); }, {x, t}));
  CHECK(differentiates([&] { return binary_cross_entropy_with_logits(x, sigmoid(t)); }, {x, t}));
  CHECK(differentiates([&] { return kl_div(log_softmax(x), softmax(t)); }, {x, t}));
}

Function square_claiming(const std::function<Tensor(const Tensor& x, const Tensor& grad)>& slope) {
  return {"square", [](const Tensors& in) { return in[0] * in[0]; },
          [=](const Tensors& in, const Tensor& /*output*/, const Tensor& grad) {
            return Tensors{slope(in[0], grad)};
          }};
}

TEST_CASE("check_gradients catches a wrong gradient, and leaves its tensors as they were") {
  const Tensor x = tensor({1, 2, 3, 4}, {2, 2}).set_requires_grad();
  x.set_grad(full({2, 2}, 9));
  const auto check = [&](const Function& op) { check_gradients([&] { return op(x); }, {x}); };
  CHECK_NOTHROW(check(square_claiming([](auto& v, auto& grad) { return 2 * v * grad; })));
  for (const Function& wrong : {
           square_claiming([](auto&v, auto&grad) { return 2.1 * v * grad; }),
           square_claiming([](auto&v, auto&grad) { return 2 * v * transpose(grad, 0, 1); }),
           square_claiming([](auto&v, auto& /*grad*/) { return v * NAN; }),
           square_claiming([](auto& /*v*/, auto& /*grad*/) { return Tensor(); }),
       }) {
    CHECK(fails([&] { check(wrong); }, {"tensor 0", "finite differences"}));
  }
  CHECK(identical(x, tensor({1, 2, 3, 4}, {2, 2})));
  CHECK(identical(x.grad(), full({2, 2}, 9)));
  CHECK(fails([&] { check_gradients([&] { return x * 2; }, {x * 1}); }, {"not a leaf"}));
}

TEST_CASE("check_gradients is not satisfied by an infinite difference") {
  const Tensor x = tensor({1, 1.84e19F}).set_requires_grad();
  const Function wrong = square_claiming([](auto& /*v*/, auto& grad) { return grad; });
  CHECK(fails([&] { check_gradients([&] { return wrong(x); }, {x}, {.eps = 1e17F}); },
              {"finite differences"}));
}

}  // namespace
}  // namespace stepgrad::testing
