#include "train/divergence.hpp"

#include <algorithm>
#include <cmath>
#include <map>

namespace train {

void expect_finite(std::string_view what, double value) {
  if (!std::isfinite(value))
    throw stepgrad::detail::Diverged(fmt::format("{} is {}", what, std::abs(value)));
}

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

void warn_at_chance(std::span<const int64_t> labels, double percent, const History& history) {
  const Chance chance(labels);
  if (chance.is_beaten_by(percent)) return;

  const auto spike =
      std::ranges::find_if(history.loss, [&](float loss) { return loss > 10 * history.loss[0]; });
  const std::string remedy =
      spike == history.loss.end()
          ? "Train for longer, try another --lr or more bits, and check the labels."
          : fmt::format(
                "Training diverged at step {}, where the loss rose from {:.3g} at the start "
                "to {:.3g}; try a lower --lr.",
                spike - history.loss.begin() + 1, history.loss[0], *spike);
  fmt::print(stderr,
             "Warning: {:.2f}% is no better than chance; always naming the commonest class gives "
             "{:.2f}%. {}\n",
             percent, chance.percent, remedy);
}

}  // namespace train
