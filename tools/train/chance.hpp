#pragma once

#include <cstdint>
#include <span>

// Which accuracies, and which differences between them, chance alone would give.
namespace train {

/// What always naming the commonest of these labels scores, in percent.
struct Chance {
  explicit Chance(std::span<const int64_t> labels);
  /// Whether an accuracy lies more than two standard errors above it.
  bool is_beaten_by(double accuracy) const;

  double percent = 0;
  double standard_error = 0;
};

/// The standard error, in points, of the difference between two models' accuracies on the same
/// samples, if `agreement` percent of their answers are the same.
double paired_standard_error(double agreement, int64_t samples);

}  // namespace train
