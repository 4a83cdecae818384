#include "cli/target_fit.hpp"

#include <cmath>

#include <stepgrad/autograd/math.hpp>
#include <stepgrad/autograd/shape.hpp>

using namespace stepgrad;

namespace commands {

std::vector<int64_t> classes_of(const Tensor& logits) {
  return argmax(flatten(logits, 1), 1).to_vector<int64_t>();
}

void TargetFit::Reading::add(double value, double target) {
  squared_error += (value - target) * (value - target);
  if ((value > 0.5) == (target == 1)) ++right;
}

void TargetFit::add(const Tensor& output, const Tensor& targets) {
  if (!targets.defined()) return;
  if (targets.dtype() == DType::Int64) {
    const std::vector<int64_t> answers = classes_of(output);
    const auto labels = targets.read<int64_t>();
    for (size_t i = 0; i < labels.size(); ++i) as_given_.right += answers[i] == labels[i] ? 1 : 0;
    samples_ += targets.size(0);
    return;
  }
  const auto values = cast(output, DType::Float32).read<float>();
  const auto wanted = targets.read<float>();
  means_.resize(targets.numel() / targets.size(0));
  for (size_t i = 0; i < wanted.size(); ++i) {
    const size_t element = i % means_.size();
    if (element == 0) ++samples_;
    const double target = wanted[i];
    as_given_.add(values[i], target);
    yes_or_no_ = yes_or_no_ && means_.size() == 1 && (target == 0 || target == 1);
    if (yes_or_no_) as_logit_.add(1 / (1 + std::exp(-static_cast<double>(values[i]))), target);
    // Welford's update, which bears targets far from 0.
    const double offset = target - means_[element];
    means_[element] += offset / static_cast<double>(samples_);
    deviations_ += offset * (target - means_[element]);
  }
}

std::optional<double> TargetFit::accuracy() const {
  if (samples_ == 0 || !yes_or_no_) return std::nullopt;
  return 100 * static_cast<double>(reading().right) / static_cast<double>(samples_);
}

std::optional<double> TargetFit::rmse() const {
  if (means_.empty()) return std::nullopt;
  return std::sqrt(reading().squared_error / static_cast<double>(samples_ * std::ssize(means_)));
}

double TargetFit::rmse_of_mean() const {
  return std::sqrt(deviations_ / static_cast<double>(samples_ * std::ssize(means_)));
}

bool TargetFit::is_logit() const {
  return !means_.empty() && yes_or_no_ && as_logit_.squared_error < as_given_.squared_error;
}

}  // namespace commands
