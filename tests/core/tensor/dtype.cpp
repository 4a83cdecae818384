#include <cmath>

#include "support/checks.hpp"

namespace stepgrad::testing {
namespace {

struct SmallFloat {
  DType dtype;
  int mantissa_bits;
  int bias;
  int largest_pattern;

  double value_of(int pattern) const {
    const int exponent = pattern >> mantissa_bits;
    const double fraction = std::ldexp(pattern % (1 << mantissa_bits), -mantissa_bits);
    return exponent == 0 ? std::ldexp(fraction, 1 - bias)
                         : std::ldexp(1 + fraction, exponent - bias);
  }
  int sign_bit() const { return size_of(dtype) == 1 ? 0x80 : 0x8000; }
  Tensor of_patterns(const std::vector<int>& patterns) const {
    const Tensor bits = size_of(dtype) == 1
                            ? tensor(std::vector<uint8_t>(patterns.begin(), patterns.end()))
                            : tensor(std::vector<int16_t>(patterns.begin(), patterns.end()));
    return from_bytes(bits.read_bytes(), bits.shape(), dtype);
  }
};

constexpr SmallFloat kHalf{DType::Float16, 10, 15, 0x7BFF};
constexpr SmallFloat kBrain{DType::BFloat16, 7, 127, 0x7F7F};
constexpr SmallFloat kE4M3{DType::Float8E4M3, 3, 7, 0x7E};
constexpr SmallFloat kE5M2{DType::Float8E5M2, 2, 15, 0x7B};

TEST_CASE("every finite pattern of the small floats decodes to its value and back") {
  for (const SmallFloat& kind : {kHalf, kBrain, kE4M3, kE5M2}) {
    std::vector<int> patterns;
    std::vector<double> values;
    for (int pattern = 0; pattern <= kind.largest_pattern; ++pattern) {
      patterns.insert(patterns.end(), {pattern, pattern | kind.sign_bit()});
      values.insert(values.end(), {kind.value_of(pattern), -kind.value_of(pattern)});
    }
    CHECK(identical(cast(kind.of_patterns(patterns), DType::Float64), tensor(values)));
    CHECK(identical(cast(tensor(values), kind.dtype), kind.of_patterns(patterns)));
  }
}

TEST_CASE("small floats round to the nearest pattern, and ties to the even one") {
  for (const SmallFloat& kind : {kHalf, kBrain, kE4M3, kE5M2}) {
    std::vector<int> patterns;
    std::vector<double> values;
    for (int below = 0; below < kind.largest_pattern; ++below) {
      const double tie = (kind.value_of(below) + kind.value_of(below + 1)) / 2;
      values.insert(values.end(), {tie * 0.999999, tie, tie * 1.000001});
      patterns.insert(patterns.end(), {below, below + below % 2, below + 1});
    }
    CHECK(identical(cast(tensor(values), kind.dtype), kind.of_patterns(patterns)));
  }
}

TEST_CASE("beyond their range, 8-bit floats saturate and 16-bit floats overflow") {
  const auto through = [](DType dtype, const std::vector<float>& values) {
    return cast(cast(tensor(values), dtype), DType::Float32);
  };
  CHECK(close(through(DType::Float8E4M3, {464, 465, -1000, INFINITY, NAN}),
              tensor({448, 448, -448, 448, NAN}), 0));
  CHECK(
      close(through(DType::Float8E5M2, {61440, -INFINITY, NAN}), tensor({57344, -57344, NAN}), 0));
  CHECK(close(through(DType::Float16, {65519, 65520, -INFINITY, NAN}),
              tensor({65504, INFINITY, -INFINITY, NAN}), 0));
  CHECK(close(through(DType::BFloat16, {3.4e38F, NAN}), tensor({INFINITY, NAN}), 0));
  CHECK(close(cast(kE5M2.of_patterns({0x7C, 0x7D}), DType::Float32), tensor({INFINITY, NAN}), 0));
}

TEST_CASE("floats become integers by truncation, saturating") {
  const Tensor x = tensor({-1.9F, 2.9F, 1e30F, -INFINITY, NAN, 0});
  CHECK(identical(cast(x, DType::Int8), tensor<int8_t>({-1, 2, 127, -128, 0, 0})));
  CHECK(identical(cast(x, DType::UInt8), tensor<uint8_t>({0, 2, 255, 0, 0, 0})));
  CHECK(identical(cast(x, DType::Int64), tensor<int64_t>({-1, 2, INT64_MAX, INT64_MIN, 0, 0})));
  CHECK(identical(cast(x, DType::Bool), tensor<bool>({true, true, true, true, true, false})));
}

}  // namespace
}  // namespace stepgrad::testing
