#include "core/kernels/update.hpp"

#include <cmath>

#include "support/checks.hpp"
#include "support/kernel_paths.hpp"

namespace stepgrad::testing {
namespace {

namespace kernels = detail::kernels;

constexpr float kRate = 0.1F;
constexpr float kDecay = 0.05F;
constexpr float kRetain = 0.97F;

struct Operands {
  explicit Operands(int64_t count)
      : value(Generator(1).normal({count}).to_vector()),
        grad(Generator(2).normal({count}).to_vector()),
        first(Generator(3).normal({count}).to_vector()),
        second(Generator(4).uniform({count}).to_vector()) {}

  kernels::Update job() {
    return {std::ssize(value), value.data(), grad.data(), kRate, kDecay, kRetain};
  }

  std::vector<float> value;
  std::vector<float> grad;
  std::vector<float> first;
  std::vector<float> second;
};

TEST_CASE("the SGD kernel matches its formula") {
  for (const int64_t count : {1, 19, 16411}) {
    for (const float momentum : {0.0F, 0.9F}) {
      for (const bool nesterov : {false, true}) {
        const Operands start(count);
        Operands plain = start;
        for (int64_t i = 0; i < count; ++i) {
          const float g = plain.grad[i] + kDecay * plain.value[i];
          const float velocity = momentum * plain.first[i] + g;
          if (momentum > 0) plain.first[i] = velocity;
          plain.value[i] =
              plain.value[i] * kRetain - kRate * (nesterov ? g + momentum * velocity : velocity);
        }
        on_each_path([&] {
          Operands fast = start;
          float* velocity = momentum > 0 ? fast.first.data() : nullptr;
          kernels::update(kernels::SgdUpdate{fast.job(), velocity, momentum, nesterov});
          CHECK(fast.value == plain.value);
          CHECK(fast.first == plain.first);
        });
      }
    }
  }
}

TEST_CASE("the Adam kernel matches its formula") {
  for (const int64_t count : {1, 19, 16411}) {
    const Operands start(count);
    Operands plain = start;
    for (int64_t i = 0; i < count; ++i) {
      const double g = plain.grad[i] + kDecay * plain.value[i];
      const double m = plain.first[i] = 0.9 * plain.first[i] + 0.1 * g;
      const double v = plain.second[i] = 0.99 * plain.second[i] + 0.01 * g * g;
      plain.value[i] = plain.value[i] * kRetain - kRate * m / (std::sqrt(v) * 1.5 + 1e-3);
    }
    on_each_path([&] {
      Operands fast = start;
      kernels::update(kernels::AdamUpdate{fast.job(), fast.first.data(), fast.second.data(), 0.1F,
                                          0.01F, 1.5F, 1e-3F});
      CHECK(close(tensor(fast.value), tensor(plain.value)));
      CHECK(close(tensor(fast.first), tensor(plain.first)));
      CHECK(close(tensor(fast.second), tensor(plain.second)));
    });
  }
}

}  // namespace
}  // namespace stepgrad::testing
