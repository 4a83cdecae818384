#pragma once

#include <span>
#include <string_view>

#include "core/fail.hpp"
#include "train/history.hpp"

// What a run says when its training has failed.
namespace train {

/// Throws as the library does when it meets a NaN or an infinity.
void expect_finite(std::string_view what, double value);

/// Runs `work`, and gives such an error the step and the flag to change.
template <class F>
auto unless_diverged(int64_t step, const F& work) try {
  return work();
} catch (const stepgrad::detail::Diverged& error) {
  throw stepgrad::Error(
      fmt::format("training diverged at step {}: {}; try a lower --lr", step, error.finding));
}

/// Warns on stderr if an accuracy, in percent, is no better than always naming the commonest label.
void warn_at_chance(std::span<const int64_t> labels, double percent, const History& history);

}  // namespace train
