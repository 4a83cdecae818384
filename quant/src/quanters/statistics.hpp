#pragma once

#include <span>
#include <string_view>

#include "core/kernels/layout.hpp"
#include "core/kernels/quantize.hpp"
#include "quanters/ranges.hpp"

namespace stepgrad::quant {

/// Calls visit(step, values) for runs of values that share a step; a step may come up many times.
template <class F>
void for_each_run(const Tensor& x, const Granularity& granularity, const F& visit) {
  const detail::kernels::Runs runs(x, granularity);
  const Tensor arranged = detail::kernels::to_order(x, runs.order());
  const float* values = detail::data(arranged);
  for (int64_t run = 0; run < runs.count(); ++run) {
    visit(runs.step_of(run), std::span(values + runs.begin(run), runs.length(run)));
  }
}

/// The least and the greatest of the values that share each step; throws in the name of `who` if
/// one is not finite.
Range extremes_by_step(std::string_view who, const Tensor& x, const Granularity& granularity);

// The tables below are float64 with a row for each step, and those of several ranks add up.

/// The count, the sum and the sum of squares of the values that share each step.
Tensor sums_by_step(const Tensor& x, const Granularity& granularity);
/// max(|mean - 3 std|, |mean + 3 std|) from those sums.
Tensor three_sigma_reach(const Tensor& table, const Shape& steps);

/// The squared error of each step's values on `grid`, the same on `other`, the values' power (their
/// sum of squares), and the power of those that `grid` clips.
constexpr int64_t kErrorColumns = 4;
Tensor errors_by_step(const Tensor& x, const Grid& grid, const Grid& other);
/// Whether a row of that table shows the first grid to do harm that the other avoids: it loses a
/// third of the power, or two bits against the other where that shows in the result.
bool is_far_worse(std::span<const double> row);

}  // namespace stepgrad::quant
