#pragma once

#include <numbers>

#include <stepgrad/core/tensor.hpp>

/// Initial values as PyTorch draws them, from the default generator, for `copy_from`.
namespace stepgrad::nn::init {

/// Which side of a weight [out, in, ...] keeps its variance.
enum class Fan : uint8_t { In, Out };

/// The default gain suits ReLU.
struct KaimingOptions {
  float gain = std::numbers::sqrt2_v<float>;
  Fan fan = Fan::In;
};

/// Uniform in [low, high).
Tensor uniform(const Shape& shape, float low = 0, float high = 1);
/// Normal.
Tensor normal(const Shape& shape, float mean = 0, float std = 1);
/// Normal, drawn again wherever it falls outside [low, high].
Tensor truncated_normal(const Shape& shape, float mean = 0, float std = 1, float low = -2,
                        float high = 2);
/// Uniform with standard deviation gain / sqrt(fan).
Tensor kaiming_uniform(const Shape& shape, KaimingOptions options = {});
/// Normal with standard deviation gain / sqrt(fan).
Tensor kaiming_normal(const Shape& shape, KaimingOptions options = {});
/// Uniform with standard deviation gain * sqrt(2 / (fan in + fan out)).
Tensor xavier_uniform(const Shape& shape, float gain = 1);
/// Normal with standard deviation gain * sqrt(2 / (fan in + fan out)).
Tensor xavier_normal(const Shape& shape, float gain = 1);

}  // namespace stepgrad::nn::init
