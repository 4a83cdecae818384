#pragma once

#include <string_view>
#include <vector>

#include "core/fail.hpp"
#include "data/samples.hpp"
#include "mnist_qat/history.hpp"

// What a run says when its training has failed.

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

/// Warns on stderr if the predictions are no better than always naming the commonest class.
void warn_at_chance(const datasets::Samples& test, const std::vector<int64_t>& predictions,
                    const History& history);
