#include "core/kernels/elementwise.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "support/checks.hpp"
#include "support/kernel_paths.hpp"
#include "support/references.hpp"

namespace stepgrad::testing {
namespace {

namespace kernels = detail::kernels;
using kernels::Binary;
using kernels::Comparison;
using kernels::Unary;

double plain(Unary function, double x) {
  switch (function) {
    case Unary::Exp: return std::exp(x);
    case Unary::Log: return std::log(x);
    case Unary::Sqrt: return std::sqrt(x);
    case Unary::Abs: return std::abs(x);
    case Unary::Sign: return (x > 0) - (x < 0);
    case Unary::Floor: return std::floor(x);
    case Unary::Round: return std::nearbyint(x);
    case Unary::Sigmoid: return 1 / (1 + std::exp(-x));
    case Unary::Tanh: return std::tanh(x);
    case Unary::Swish: return x / (1 + std::exp(-x));
    case Unary::Hardswish: return x * std::clamp(x + 3, 0.0, 6.0) / 6;
    case Unary::Gelu: return x * std::erfc(-x / std::numbers::sqrt2) / 2;
    case Unary::Softplus: return x > 40 ? x : std::log1p(std::exp(x));
    case Unary::Hardsigmoid: return std::clamp(x + 3, 0.0, 6.0) / 6;
    case Unary::Erf: return std::erf(x);
    case Unary::Ceil: return std::ceil(x);
  }
  return NAN;
}

double plain(Binary function, double a, double b) {
  switch (function) {
    case Binary::Add: return a + b;
    case Binary::Subtract: return a - b;
    case Binary::Multiply: return a * b;
    case Binary::Divide: return a / b;
    case Binary::Power: return std::pow(a, b);
    case Binary::Minimum: return std::isnan(b) ? b : std::min(a, b);
    case Binary::Maximum: return std::isnan(b) ? b : std::max(a, b);
  }
  return NAN;
}

Tensor plain(Binary function, const Tensor& a, const Tensor& b, const Shape& shape) {
  const auto left = a.to_vector();
  const auto right = b.to_vector();
  std::vector<double> values(detail::numel(shape));
  for (int64_t i = 0; i < std::ssize(values); ++i) {
    const Shape at = coordinates(i, shape);
    values[i] = plain(function, left[index_of(at, a.shape())], right[index_of(at, b.shape())]);
  }
  return rounded(values, shape);
}

const std::vector<float> kExtremes = {
    0,    1,       -1,    0.5F,   1.5F,   -2.5F,  0.49999997F, 3,         88, 100,
    -100, 8388609, 1e30F, -1e30F, 1e-30F, 1e-40F, INFINITY,    -INFINITY, NAN};

TEST_CASE("unary functions and their slopes match the formulas") {
  for (int which = 0; which <= static_cast<int>(Unary::Ceil); ++which) {
    CAPTURE(which);
    const auto function = static_cast<Unary>(which);
    const bool positive = function == Unary::Log || function == Unary::Sqrt;
    const Tensor x = Generator(1).uniform({127, 131}, positive ? 0.01F : -5, 5);
    const Tensor dy = transpose(Generator(2).normal({131, 127}), 0, 1);
    const auto upstream = dy.to_vector();
    std::vector<double> values;
    std::vector<double> slopes;
    for (const double v : x.to_vector()) {
      const double rise = plain(function, v + 1e-8) - plain(function, v - 1e-8);
      slopes.push_back(upstream[values.size()] * rise / 2e-8);
      values.push_back(plain(function, v));
    }
    on_each_path([&] {
      // The tails of GELU and of tanh's slope are differences from 1.
      CHECK(close(kernels::unary(function, x), rounded(values, x.shape()), 1e-6, 1));
      CHECK(close(kernels::unary_gradient(function, x, dy), rounded(slopes, x.shape()), 1e-5, 0.1));
    });
  }
}

TEST_CASE("unary functions hold at extreme values") {
  on_each_path([] {
    for (int which = 0; which <= static_cast<int>(Unary::Ceil); ++which) {
      for (const float x : kExtremes) {
        INFO("function ", which, " of ", x);
        const auto function = static_cast<Unary>(which);
        // A result may underflow to 0.
        CHECK(close(kernels::unary(function, full({1}, x)), rounded({plain(function, x)}, {1}),
                    1e-5, 1e-30));
      }
    }
  });
}

TEST_CASE("binary functions hold at extreme values") {
  on_each_path([] {
    for (int which = 0; which <= static_cast<int>(Binary::Maximum); ++which) {
      const auto function = static_cast<Binary>(which);
      for (const float a : kExtremes) {
        for (const float b : kExtremes) {
          // As in PyTorch, this power is a square root, which has no value here.
          if (function == Binary::Power && a == -INFINITY && b == 0.5F) continue;
          INFO("function ", which, " of ", a, " and ", b);
          CHECK(close(kernels::binary(function, tensor({a, 2}), tensor({b, 3})),
                      rounded({plain(function, a, b), plain(function, 2, 3)}, {2}), 1e-4));
        }
      }
    }
  });
}

TEST_CASE("binary functions broadcast operands in any memory order") {
  const Shape shape = {3, 5, 19};
  const Tensor a = Generator(1).uniform(shape, 0.5F, 2);
  for (const Shape& other : {shape, Shape{}, Shape{19}, Shape{5, 1}, Shape{3, 1, 19}}) {
    const Tensor b = Generator(2).uniform(other, 0.5F, 2);
    for (int which = 0; which <= static_cast<int>(Binary::Maximum); ++which) {
      INFO("function ", which, " with ", to_string(other));
      const auto function = static_cast<Binary>(which);
      const double tolerance = function == Binary::Power ? 1e-6 : 0;
      const Tensor forwards = plain(function, a, b, shape);
      const Tensor backwards = plain(function, b, a, shape);
      on_each_path([&] {
        for (const Tensor& arranged : in_each_order(a)) {
          CHECK(close(kernels::binary(function, arranged, b), forwards, tolerance));
          CHECK(close(kernels::binary(function, b, arranged), backwards, tolerance));
        }
      });
    }
  }
}

TEST_CASE("threads may split a broadcast in the middle of a row") {
  const Tensor a = Generator(1).normal({7, 1, 131});
  const Tensor b = Generator(2).normal({41, 1});
  const Tensor expected = plain(Binary::Subtract, a, b, {7, 41, 131});
  on_each_path([&] { CHECK(identical(kernels::sub(a, b), expected)); });
}

TEST_CASE("comparisons and where match their definitions") {
  const int64_t count = std::ssize(kExtremes);
  const Tensor column = tensor(kExtremes, {count, 1});
  const Tensor row = tensor(kExtremes);
  for (int which = 0; which <= static_cast<int>(Comparison::GreaterEqual); ++which) {
    std::vector<bool> holds;
    std::vector<float> chosen;
    for (const float a : kExtremes) {
      for (const float b : kExtremes) {
        holds.push_back(std::vector{a == b, a != b, (a < b), a <= b, (a > b), a >= b}[which]);
        chosen.push_back(holds.back() ? a : b);
      }
    }
    const Tensor expected = tensor(holds, {count, count});
    const auto relation = static_cast<Comparison>(which);
    on_each_path([&] {
      CHECK(identical(kernels::compare(relation, column, row), expected));
      CHECK(identical(kernels::compare(relation, cast(column, DType::Float64), row), expected));
      for (const Tensor& condition : in_each_order(expected)) {
        CHECK(identical(kernels::where(condition, column, row), tensor(chosen, {count, count})));
      }
    });
  }
}

TEST_CASE("a number keeps its value beside integers and float64, and rounds beside float32") {
  const auto holds = [](const Tensor& truth) { return truth.item<bool>(); };
  const Tensor odd = tensor<int64_t>({16777217});
  CHECK(holds(odd == 16777217));
  CHECK(holds(16777217.0 == odd));
  CHECK(holds(odd != 16777216));
  CHECK(holds(odd < 16777217.5));
  CHECK(holds(cast(odd, DType::Int32) >= 16777217U));
  CHECK(holds(tensor<int64_t>({INT64_MAX - 1}) < INT64_MAX));
  CHECK(holds(odd < UINT64_MAX));
  CHECK(holds(tensor<uint8_t>({1}) < 1 + 1e-9));
  CHECK(holds(tensor<double>({0.1}) == 0.1));
  CHECK(holds(tensor<float>({0.1F}) == 0.1));
}

TEST_CASE("labels beyond float32's whole numbers compare exactly") {
  CHECK(identical(kernels::compare(Comparison::Equal, tensor<int64_t>({16777216, 16777217}),
                                   full({}, 16777217, DType::Int64)),
                  tensor<bool>({false, true})));
}

}  // namespace
}  // namespace stepgrad::testing
