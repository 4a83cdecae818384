#include "train/chance.hpp"

#include <algorithm>
#include <cmath>
#include <map>

namespace train {

Chance::Chance(std::span<const int64_t> labels) {
  std::map<int64_t, int64_t> counts;
  int64_t commonest = 0;
  for (const int64_t label : labels) commonest = std::max(commonest, ++counts[label]);
  const auto samples = static_cast<double>(labels.size());
  percent = 100 * static_cast<double>(commonest) / samples;
  standard_error = std::sqrt(percent * (100 - percent) / samples);
}

// A perfect score is no guess, however few the samples are.
bool Chance::is_beaten_by(double accuracy) const {
  return accuracy == 100 || accuracy > percent + 2 * standard_error;
}

// Only samples with different answers count, each one way or the other.
double paired_standard_error(double agreement, int64_t samples) {
  const double different = 1 - agreement / 100;
  return 100 * std::sqrt(different / static_cast<double>(std::max<int64_t>(samples, 1)));
}

}  // namespace train
