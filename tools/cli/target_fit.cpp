#include "cli/target_fit.hpp"

#include <algorithm>
#include <cmath>

#include <stepgrad/autograd/math.hpp>
#include <stepgrad/autograd/shape.hpp>

#include "data/labels.hpp"

using namespace stepgrad;

namespace commands {

std::vector<int64_t> classes_of(const Tensor& logits) {
  return argmax(flatten(logits, 1), 1).to_vector<int64_t>();
}

std::optional<double> percent_alike(const std::vector<int64_t>& a, const std::vector<int64_t>& b) {
  if (a.empty()) return std::nullopt;
  return 100 * static_cast<double>(datasets::count_alike(a, b)) / static_cast<double>(a.size());
}

void TargetFit::add_yes_or_no(double value, double target) {
  yes_or_no_ = target == 0 || target == 1;
  if (!yes_or_no_) {
    labels_ = as_given_.answers = as_logit_.answers = {};
    return;
  }
  const double share = 1 / (1 + std::exp(-value));
  as_logit_.squared_error += (share - target) * (share - target);
  as_logit_.answers.push_back(value > 0 ? 1 : 0);
  as_given_.answers.push_back(value > 0.5 ? 1 : 0);
  labels_.push_back(target == 1 ? 1 : 0);
}

void TargetFit::add(const Tensor& output, const Tensor& targets) {
  if (!targets.defined()) return;
  if (targets.dtype() == DType::Int64) {
    std::ranges::copy(classes_of(output), std::back_inserter(as_given_.answers));
    std::ranges::copy(targets.read<int64_t>(), std::back_inserter(labels_));
    return;
  }
  const auto values = cast(output, DType::Float32).read<float>();
  const auto wanted = targets.read<float>();
  reals_.add(targets);
  if (targets.numel() != targets.size(0)) yes_or_no_ = false;
  for (size_t i = 0; i < wanted.size(); ++i) {
    const double target = wanted[i];
    as_given_.squared_error += (values[i] - target) * (values[i] - target);
    if (yes_or_no_) add_yes_or_no(values[i], target);
  }
}

std::optional<double> TargetFit::accuracy() const { return percent_alike(labels_, answers()); }

std::optional<double> TargetFit::rmse() const {
  if (reals_.values() == 0) return std::nullopt;
  return std::sqrt(reading().squared_error / static_cast<double>(reals_.values()));
}

double TargetFit::rmse_of_mean() const { return std::sqrt(reals_.variance()); }

bool TargetFit::is_logit() const {
  return reals_.values() > 0 && yes_or_no_ && as_logit_.squared_error < as_given_.squared_error;
}

}  // namespace commands
