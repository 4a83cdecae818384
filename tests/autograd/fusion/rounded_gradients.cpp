#include <cmath>
#include <optional>
#include <thread>

#include "support/checks.hpp"

namespace stepgrad::testing {
namespace {

// The output and then each weight's gradient, for a network with every kind of layer that rounds:
// a stem, a depthwise layer, a gate, a residual sum, a grouped layer, two poolings and a head.
Tensors network_outcome(std::optional<int> bits) {
  Generator random(1);
  Tensors leaves;
  const auto leaf = [&](const Shape& shape) {
    return leaves.emplace_back(random.normal(shape).set_requires_grad());
  };
  const auto quantized = [&](const Tensor& x, Encoding encoding, float reach) {
    if (!bits) return x;
    const Format format{encoding, *bits};
    return fake_quantize(x, {format, {}, full({}, reach / format.highest())});
  };
  const auto input = [&](const Tensor& x) { return quantized(x, Encoding::Signed, 3); };
  const auto weight = [&](const Shape& shape) {
    return quantized(leaf(shape), Encoding::Signed, 2);
  };
  const auto layer = [&](const Tensor& x, int64_t out, int64_t size, int64_t stride,
                         int64_t groups) {
    const Tensor kernel = weight({out, x.size(1) / groups, size, size});
    const Tensor sums =
        conv2d(input(x), kernel, {}, {.stride = stride, .padding = size / 2, .groups = groups});
    return batch_norm(sums, {}, {}, leaf({out}), {}, {true});
  };
  const Tensor stem = max_pool2d(relu(layer(leaf({6, 3, 18, 18}), 24, 3, 1, 1)), 3, {.stride = 2});
  const Tensor wide = hardswish(layer(stem, 24, 5, 1, 24));
  const Tensor gated = wide * sigmoid(adaptive_avg_pool2d(wide, 1));
  const Tensor joined = relu(layer(gated, 24, 1, 1, 1) + stem);
  const Tensor pooled = flatten(adaptive_avg_pool2d(layer(joined, 18, 3, 2, 3), 1), 1);
  const Tensor head = weight({10, 18});
  const Tensor y = linear(input(pooled), head, leaf({10}));
  backward(y, random.normal(y.shape()));
  Tensors results = {y};
  for (const Tensor& each : leaves) results.push_back(each.grad());
  return results;
}

Tensors rounded_outcome(std::optional<int> bits) {
  const RoundedGradients rounded;
  return network_outcome(bits);
}

bool all_identical(const Tensors& a, const Tensors& b) {
  for (size_t i = 0; i < a.size(); ++i) {
    if (a[i].to_vector() != b[i].to_vector()) return false;
  }
  return true;
}

TEST_CASE("rounded gradients point where the true ones do, and forward results stay") {
  for (const int bits : {4, 8}) {
    const Tensors exact = network_outcome(bits);
    const Tensors rounded = rounded_outcome(bits);
    CHECK(identical(rounded[0], exact[0]));
    CHECK(!all_identical(rounded, exact));
    for (size_t i = 1; i < exact.size(); ++i) {
      INFO("leaf ", i, " at ", bits, " bits");
      const float error = std::sqrt(sum(pow(rounded[i] - exact[i], 2)).item());
      // The errors of six layers add up, and without VNNI wide layers round to 7 bits.
      CHECK(error < (bits == 4 ? 0.1 : 0.2) * std::sqrt(sum(pow(exact[i], 2)).item()));
    }
    CHECK(all_identical(rounded, rounded_outcome(bits)));
  }
}

TEST_CASE(
    "RoundedGradients leaves float models alone, and other threads, and ends with its scope") {
  const Tensors exact = network_outcome(4);
  CHECK(all_identical(rounded_outcome(std::nullopt), network_outcome(std::nullopt)));
  {
    const RoundedGradients rounded;
    std::thread([&] { CHECK(all_identical(network_outcome(4), exact)); }).join();
  }
  CHECK(all_identical(network_outcome(4), exact));
}

}  // namespace
}  // namespace stepgrad::testing
