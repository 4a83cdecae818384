// Initializers and dropout. With 60,000 draws, the limits lie beyond five standard errors.
#include <cmath>

#include "support/checks.hpp"

namespace stepgrad::testing {
namespace {

namespace init = nn::init;

const Shape kWeight = {100, 50, 3, 4};  // Fan in 600, fan out 1200.

void check_spread(const Tensor& x, double center, double deviation) {
  CHECK(std::abs(mean(x).item() - center) < 0.025 * deviation);
  CHECK(std::abs(stddev(x).item() / deviation - 1) < 0.015);
}

void check_uniform(const Tensor& x, double center, double deviation) {
  check_spread(x, center, deviation);
  CHECK(std::abs(max(abs(x - center)).item() / (std::sqrt(3) * deviation) - 1) < 1e-3);
}

void check_normal(const Tensor& x, double center, double deviation) {
  check_spread(x, center, deviation);
  const float beyond = mean(cast(abs(x - center) > 2 * deviation, DType::Float32)).item();
  CHECK(std::abs(beyond - 0.0455) < 0.005);
}

TEST_CASE("initializers have PyTorch's distributions") {
  manual_seed(0);
  check_uniform(init::uniform(kWeight, 1, 4), 2.5, std::sqrt(0.75));
  check_normal(init::normal(kWeight, -1, 3), -1, 3);
  check_uniform(init::kaiming_uniform(kWeight), 0, std::sqrt(2.0 / 600));
  check_normal(init::kaiming_normal(kWeight, {3, init::Fan::Out}), 0, 3 / std::sqrt(1200));
  check_uniform(init::xavier_uniform(kWeight, 2), 0, 2.0 / 30);
  check_normal(init::xavier_normal(kWeight), 0, 1.0 / 30);
  CHECK(fails([] { init::kaiming_normal({5}); }, {"[5]", "fan"}));
}

TEST_CASE("truncated_normal draws again rather than clamping") {
  manual_seed(0);
  const Tensor x = init::truncated_normal(kWeight);
  check_spread(x, 0, 0.8796);
  CHECK(max(abs(x)).item() <= 2);
  CHECK(fails([] { init::truncated_normal({1}, 0, 1, 8, 9); }, {"8 to 9"}));
}

TEST_CASE("layers start as PyTorch's do") {
  manual_seed(0);
  const double deviation = 1 / std::sqrt(3 * 600);
  check_uniform(nn::Linear(600, 100).weight, 0, deviation);
  check_uniform(nn::Linear(3, 60000).bias, 0, 1.0 / 3);
  check_uniform(nn::Conv1d(50, 100, 12).weight, 0, deviation);
  check_uniform(nn::Conv2d(100, 100, {3, 4}, {.groups = 2}).weight, 0, deviation);
  check_uniform(nn::ConvTranspose2d(100, 50, {3, 4}).weight, 0, deviation);
  CHECK(identical(nn::PReLU(2).weight, full({2}, 0.25)));
  const nn::BatchNorm2d norm(1);
  CHECK(identical(concat({norm.weight, norm.bias, norm.running_mean, norm.running_var}),
                  tensor<float>({1, 0, 0, 1})));
}

TEST_CASE("the seed decides the initial weights") {
  const auto made = [](uint64_t seed) {
    manual_seed(seed);
    return nn::Linear(3, 4).state_dict();
  };
  CHECK(identical(made(1), made(1)));
  CHECK_FALSE(identical(made(1), made(2)));
}

TEST_CASE("dropout zeroes its share, scales the rest, and masks the gradient alike") {
  manual_seed(0);
  nn::Dropout layer(0.2F);
  const Tensor x = ones(kWeight).set_requires_grad();
  const Tensor y = layer(x);
  check_spread(y, 1, 0.5);
  CHECK(close(y, where(y == 0, 0, 1.25)));
  const Tensor upstream = randn(kWeight);
  backward(y, upstream);
  CHECK(close(x.grad(), upstream * y));

  CHECK_FALSE(identical(layer(x), y));
  manual_seed(0);
  CHECK(identical(layer(x), y));
  layer.eval();
  CHECK(identical(layer(x), x));
}

}  // namespace
}  // namespace stepgrad::testing
