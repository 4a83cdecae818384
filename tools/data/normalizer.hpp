#pragma once

#include <optional>
#include <vector>

#include <stepgrad/quant/model.hpp>

#include "data/options.hpp"

namespace datasets {

/// (x / divisor - mean) / std in float32 for one of a model's inputs. Integers stay as they are.
class Normalizer {
 public:
  /// Throws if the means or deviations are not one for each of the input's channels.
  Normalizer(const Preprocessing& preprocessing, const stepgrad::quant::ValueInfo& input);

  /// Of a batch in the input's shape and dtype.
  stepgrad::Tensor operator()(const stepgrad::Tensor& stored) const;
  /// What 0 becomes: one value, or one for each channel.
  std::vector<float> zero() const;
  /// The axis along which the means or deviations vary, if they do.
  std::optional<int> axis() const { return axis_; }

 private:
  float apply(float value, size_t channel) const {
    return (value / divisor_ - mean_[channel]) / deviation_[channel];
  }

  float divisor_ = 1;
  std::vector<float> mean_ = {0};
  std::vector<float> deviation_ = {1};
  std::optional<int> axis_;
  int64_t run_;  ///< How many values in a row belong to one channel.
};

}  // namespace datasets
