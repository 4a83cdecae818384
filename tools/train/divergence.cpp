#include "train/divergence.hpp"

#include <algorithm>
#include <cmath>

#include "train/chance.hpp"

namespace train {

void expect_finite(std::string_view what, double value) {
  if (!std::isfinite(value))
    throw stepgrad::detail::Diverged(fmt::format("{} is {}", what, std::abs(value)));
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
