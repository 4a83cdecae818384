#pragma once

#include <cmath>
#include <cstdint>
#include <vector>

#include <stepgrad/core/tensor.hpp>

namespace commands {

/// How much each element of a sample varies among the samples, summed batch by batch.
class Spread {
 public:
  /// `batch` is float32, with the samples along axis 0.
  void add(const stepgrad::Tensor& batch);

  /// The elements of all samples so far.
  int64_t values() const { return samples_ * std::ssize(means_); }
  /// The mean of the elements' variances; NaN without any values.
  double variance() const {
    return values() > 0 ? deviations_ / static_cast<double>(values()) : NAN;
  }

 private:
  int64_t samples_ = 0;
  std::vector<double> means_;  // Of each element.
  double deviations_ = 0;      // The sum of the squared distances from those.
};

}  // namespace commands
