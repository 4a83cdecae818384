#include "cli/spread.hpp"

namespace commands {

void Spread::add(const stepgrad::Tensor& batch) {
  if (batch.numel() == 0) return;
  const auto given = batch.read<float>();
  means_.resize(batch.numel() / batch.size(0));
  for (size_t i = 0; i < given.size(); ++i) {
    const size_t element = i % means_.size();
    if (element == 0) ++samples_;
    // Welford's update, which bears values far from 0.
    const double offset = given[i] - means_[element];
    means_[element] += offset / static_cast<double>(samples_);
    deviations_ += offset * (given[i] - means_[element]);
  }
}

}  // namespace commands
