#pragma once

#include <optional>
#include <vector>

#include <stepgrad/core/tensor.hpp>

#include "cli/spread.hpp"

namespace commands {

/// What to tell the user if `TargetFit::is_logit`.
inline constexpr const char* kLogitNote =
    "The targets are 0 or 1 and the output is a logit, so its sigmoid is compared with them.";

/// The class of each sample, from logits [N, K] or [N, K, 1, 1].
std::vector<int64_t> classes_of(const stepgrad::Tensor& logits);

/// The share of samples that have the same class in both lists, in percent; nothing for none.
std::optional<double> percent_alike(const std::vector<int64_t>& a, const std::vector<int64_t>& b);

/// How well a model's output meets the targets, summed batch by batch.
class TargetFit {
 public:
  /// `targets` are int64 labels, reals in the shape of `output`, or undefined for none.
  void add(const stepgrad::Tensor& output, const stepgrad::Tensor& targets);

  /// In percent; for labels, and for one target that is always 0 or 1.
  std::optional<double> accuracy() const;
  /// Where there is an accuracy, each sample's class by the targets, and by the model.
  const std::vector<int64_t>& labels() const { return labels_; }
  const std::vector<int64_t>& answers() const { return reading().answers; }
  /// For real targets; that of the output's sigmoid if it `is_logit`.
  std::optional<double> rmse() const;
  /// The RMSE of always answering with the mean of the real targets.
  double rmse_of_mean() const;
  /// Whether the one target is always 0 or 1, and the output's sigmoid is nearer to it than the
  /// output.
  bool is_logit() const;

 private:
  // The sums for one way of reading the output.
  struct Reading {
    double squared_error = 0;
    std::vector<int64_t> answers;
  };
  void add_yes_or_no(double value, double target);
  const Reading& reading() const { return is_logit() ? as_logit_ : as_given_; }

  std::vector<int64_t> labels_;
  Reading as_given_;
  Reading as_logit_;
  bool yes_or_no_ = true;
  Spread reals_;  // Of the targets, if they are no labels.
};

}  // namespace commands
