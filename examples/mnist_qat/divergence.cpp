#include "mnist_qat/divergence.hpp"

#include <algorithm>
#include <cmath>
#include <map>

void expect_finite(std::string_view what, double value) {
  if (!std::isfinite(value))
    throw stepgrad::detail::Diverged(fmt::format("{} is {}", what, std::abs(value)));
}

void warn_at_chance(const datasets::Samples& test, const std::vector<int64_t>& predictions,
                    const History& history) {
  std::map<int64_t, int64_t> counts;
  int64_t commonest = 0;
  for (const int64_t label : test.labels.read<int64_t>())
    commonest = std::max(commonest, ++counts[label]);
  const auto images = static_cast<double>(test.size());
  const double chance = static_cast<double>(commonest) / images;
  const double accuracy = test.accuracy(predictions) / 100;
  // Two standard errors, but a perfect score is no guess however few the images are.
  if (accuracy == 1 || accuracy > chance + 2 * std::sqrt(chance * (1 - chance) / images)) return;

  const auto blown =
      std::ranges::find_if(history.loss, [&](float loss) { return loss > 10 * history.loss[0]; });
  const std::string remedy =
      blown == history.loss.end()
          ? "Train for longer, try another --lr or more bits, and check the labels."
          : fmt::format(
                "Training diverged at step {}, where the loss rose from {:.3g} at the start "
                "to {:.3g}; try a lower --lr.",
                blown - history.loss.begin() + 1, history.loss[0], *blown);
  fmt::print(stderr,
             "Warning: {:.2f}% is no better than chance; always naming the commonest class gives "
             "{:.2f}%. {}\n",
             100 * accuracy, 100 * chance, remedy);
}
