#include <stepgrad/nn/init.hpp>

#include <cmath>

#include <stepgrad/core/random.hpp>

#include "core/fail.hpp"
#include "core/tensor_impl.hpp"

namespace stepgrad::nn::init {
namespace {

float fan_of(const Shape& shape, Fan fan) {
  if (shape.size() < 2 || detail::numel(shape) == 0) {
    detail::fail("init", "a weight of shape {} has no fan in and out", to_string(shape));
  }
  return static_cast<float>(detail::numel(shape)) /
         static_cast<float>(shape[fan == Fan::In ? 0 : 1]);
}

float kaiming_std(const Shape& shape, KaimingOptions options) {
  return options.gain / std::sqrt(fan_of(shape, options.fan));
}

float xavier_std(const Shape& shape, float gain) {
  return gain * std::sqrt(2 / (fan_of(shape, Fan::In) + fan_of(shape, Fan::Out)));
}

Tensor uniform_with_std(const Shape& shape, float std) {
  const float bound = std::numbers::sqrt3_v<float> * std;
  return uniform(shape, -bound, bound);
}

}  // namespace

Tensor uniform(const Shape& shape, float low, float high) {
  return default_generator().uniform(shape, low, high);
}

Tensor normal(const Shape& shape, float mean, float std) {
  return default_generator().normal(shape, mean, std);
}

Tensor truncated_normal(const Shape& shape, float mean, float std, float low, float high) {
  const auto below = [&](float bound) {
    return std::erfc((mean - bound) / std / std::numbers::sqrt2) / 2;
  };
  if (!(below(high) - below(low) > 1e-3)) {
    detail::fail("truncated_normal",
                 "{} to {} holds almost none of a normal of mean {} and deviation {}", low, high,
                 mean, std);
  }
  const auto count = static_cast<size_t>(detail::numel(shape));
  std::vector<float> values;
  while (values.size() < count) {
    for (const float value : normal({1024}, mean, std).read<float>()) {
      if (value >= low && value <= high) values.push_back(value);
    }
  }
  values.resize(count);
  return tensor(values, shape);
}

Tensor kaiming_uniform(const Shape& shape, KaimingOptions options) {
  return uniform_with_std(shape, kaiming_std(shape, options));
}

Tensor kaiming_normal(const Shape& shape, KaimingOptions options) {
  return normal(shape, 0, kaiming_std(shape, options));
}

Tensor xavier_uniform(const Shape& shape, float gain) {
  return uniform_with_std(shape, xavier_std(shape, gain));
}

Tensor xavier_normal(const Shape& shape, float gain) {
  return normal(shape, 0, xavier_std(shape, gain));
}

}  // namespace stepgrad::nn::init
