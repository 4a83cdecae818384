#include <stepgrad/core/random.hpp>

#include <cmath>
#include <numbers>
#include <numeric>

#include "core/fail.hpp"
#include "core/parallel.hpp"
#include "core/tensor_impl.hpp"

namespace stepgrad {
namespace {

// SplitMix64 (Steele, Lea and Flood 2014). Draw i is a function of i, so threads can share a fill.
uint64_t draw(uint64_t key, uint64_t index) {
  uint64_t z = key + (index + 1) * 0x9E3779B97F4A7C15;
  z = (z ^ (z >> 30)) * 0xBF58476D1CE4E5B9;
  z = (z ^ (z >> 27)) * 0x94D049BB133111EB;
  return z ^ (z >> 31);
}

// 24 of the bits as a float in [0, 1).
float unit(uint64_t bits) {
  return static_cast<float>(static_cast<int>(bits & 0xFFFFFF)) * 0x1p-24F;
}

template <class F>
Tensor fill(const Shape& shape, uint64_t key, uint64_t& drawn, const F& value_of) {
  Tensor values = detail::empty(shape);
  float* out = detail::mutable_data(values);
  detail::parallel_for(values.numel(), 4, [&, first = drawn](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) out[i] = value_of(draw(key, first + i));
  });
  drawn += values.numel();
  return values;
}

}  // namespace

Generator::Generator(uint64_t seed, uint64_t stream) : key_(draw(draw(seed, 0), stream)) {}

int64_t Generator::below(int64_t bound) {
  if (bound < 1) detail::fail("Generator::below", "the bound {} is not positive", bound);
  return static_cast<int64_t>(draw(key_, drawn_++) % static_cast<uint64_t>(bound));
}

Tensor Generator::uniform(const Shape& shape, float low, float high) {
  return fill(shape, key_, drawn_, [=](uint64_t bits) {
    const float value = low + (high - low) * unit(bits);
    return value == high ? low : value;  // The sum may round up to the open end.
  });
}

Tensor Generator::normal(const Shape& shape, float mean, float std) {
  return fill(shape, key_, drawn_, [=](uint64_t bits) {
    const float radius = std::sqrt(-2 * std::log(1 - unit(bits)));
    return mean + std * radius * std::cos(2 * std::numbers::pi_v<float> * unit(bits >> 32));
  });
}

std::vector<int64_t> Generator::permutation(int64_t count) {
  std::vector<int64_t> order(detail::numel({count}));
  std::iota(order.begin(), order.end(), 0);
  for (int64_t i = count - 1; i > 0; --i) std::swap(order[i], order[below(i + 1)]);
  return order;
}

StateDict Generator::state_dict() const {
  return {{{"state", tensor<int64_t>({static_cast<int64_t>(key_), static_cast<int64_t>(drawn_)})}}};
}

void Generator::load_state_dict(const StateDict& state) {
  const StateDict own = state_dict();
  copy_state(state, own);
  const auto words = own.at("state").read<int64_t>();
  key_ = words[0];
  drawn_ = words[1];
}

Generator& default_generator() {
  thread_local Generator generator;
  return generator;
}

void manual_seed(uint64_t seed) { default_generator() = Generator(seed); }

Tensor rand(const Shape& shape) { return default_generator().uniform(shape); }

Tensor randn(const Shape& shape) { return default_generator().normal(shape); }

}  // namespace stepgrad
