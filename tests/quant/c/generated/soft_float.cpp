// The kernels' float arithmetic on integers, against this CPU's.
#include <algorithm>
#include <bit>
#include <cmath>
#include <random>

#include "support/checks.hpp"
// Last, since it defines macros with plain names.
#include "c/kernels/soft_float.h"

namespace {

uint32_t bits(float x) { return std::bit_cast<uint32_t>(x); }

// Any finite floats, with many that are short, so that ties and exact cancellations occur.
class Floats {
 public:
  float any() {
    const uint32_t x = random_() & ~0U << random_() % 24;
    return std::isfinite(std::bit_cast<float>(x)) ? std::bit_cast<float>(x) : 0.0F;
  }
  float near(float x) {
    int exponent = 0;
    const float y = std::frexp(any(), &exponent);
    std::frexp(x, &exponent);
    return std::ldexp(y, std::min(exponent + 2 - static_cast<int>(random_() % 30), 128));
  }
  int32_t integer() { return static_cast<int32_t>(random_()) >> random_() % 32; }

 private:
  std::mt19937 random_{1};
};

}  // namespace

TEST_CASE("emulated floats add, multiply and divide as the hardware does") {
  Floats floats;
  int wrong = 0;
  int subnormal = 0;
  int infinite = 0;
  for (int i = 0; i < 400'000; ++i) {
    const float a = floats.any();
    const float b = i % 50 == 0 ? -a : i % 2 == 0 ? floats.any() : floats.near(a);
    wrong += float_add(bits(a), bits(b)) != bits(a + b);
    wrong += float_multiply(bits(a), bits(b)) != bits(a * b);
    wrong += b != 0 && float_divide(bits(a), bits(b)) != bits(a / b);
    wrong += (float_rank(bits(a)) < float_rank(bits(b))) != (a < b);
    subnormal += std::fpclassify(a * b) == FP_SUBNORMAL;
    infinite += std::isinf(a * b);
  }
  CHECK(wrong == 0);
  CHECK(subnormal > 1000);
  CHECK(infinite > 1000);
  CHECK(float_add(bits(-0.0F), bits(-0.0F)) == bits(-0.0F));
  CHECK(float_add(bits(-0.0F), bits(0.0F)) == bits(0.0F));
}

TEST_CASE("emulated floats convert from and to integers with ties to even") {
  Floats floats;
  int wrong = 0;
  for (int i = 0; i < 100'000; ++i) {
    const int32_t n = floats.integer();
    const float x = floats.near(1024);
    wrong += float_of(n) != bits(static_cast<float>(n));
    wrong += float_nearest(bits(x)) !=
             static_cast<int>(std::clamp(std::nearbyint(x), -1024.0F, 1024.0F));
  }
  CHECK(wrong == 0);
  CHECK(float_of(INT32_MIN) == bits(-0x1p31F));
  CHECK(float_nearest(bits(2.5F)) == 2);
  CHECK(float_nearest(bits(-INFINITY)) == -1024);
}
