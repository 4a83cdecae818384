#include "quanters/statistics.hpp"

#include <algorithm>
#include <cmath>

#include "core/fail.hpp"

namespace stepgrad::quant {

using namespace detail;

namespace {

struct GridError {
  explicit GridError(const kernels::Lattice& lattice)
      : low(lattice.lowest_level * lattice.step + lattice.offset),
        high(lattice.highest_level * lattice.step + lattice.offset),
        rounding(static_cast<double>(lattice.step) * lattice.step / 12) {}

  double beyond(double value) const { return value - std::clamp(value, low, high); }
  double squared_error(double value) const {
    return std::max(beyond(value) * beyond(value), std::min(value * value, rounding));
  }

  double low;
  double high;
  double rounding;
};

}  // namespace

Range extremes_by_step(std::string_view who, const Tensor& x, const Granularity& granularity) {
  const Shape steps = granularity.steps_shape(x.shape());
  Range range{full(steps, INFINITY), full(steps, -INFINITY)};
  float* lows = mutable_data(range.min);
  float* highs = mutable_data(range.max);
  for_each_run(x, granularity, [&](int64_t step, std::span<const float> run) {
    const float* values = run.data();
    const size_t count = run.size();
    float low = lows[step];
    float high = highs[step];
    float nan_if_not_finite = 0;  // Infinity times 0 is NaN too.
#pragma omp simd reduction(min : low) reduction(max : high) reduction(+ : nan_if_not_finite)
    for (size_t i = 0; i < count; ++i) {
      low = values[i] < low ? values[i] : low;
      high = values[i] > high ? values[i] : high;
      nan_if_not_finite += values[i] * 0;
    }
    if (std::isnan(nan_if_not_finite)) {
      fail_diverged(who, fmt::format("input {} holds NaN or infinity", to_string(x.shape())));
    }
    lows[step] = low;
    highs[step] = high;
  });
  return range;
}

Tensor sums_by_step(const Tensor& x, const Granularity& granularity) {
  Tensor table = zeros({numel(granularity.steps_shape(x.shape())), 3}, DType::Float64);
  auto* sums = mutable_data<double>(table);
  for_each_run(x, granularity, [&](int64_t step, std::span<const float> run) {
    const float* at = run.data();
    const size_t count = run.size();
    double values = 0;
    double squares = 0;
#pragma omp simd reduction(+ : values, squares)
    for (size_t i = 0; i < count; ++i) {
      values += at[i];
      squares += static_cast<double>(at[i]) * at[i];
    }
    sums[3 * step] += static_cast<double>(count);
    sums[3 * step + 1] += values;
    sums[3 * step + 2] += squares;
  });
  return table;
}

Tensor three_sigma_reach(const Tensor& table, const Shape& steps) {
  const auto sums = table.read<double>();
  std::vector<float> reach;
  for (size_t i = 0; i < sums.size(); i += 3) {
    const double count = sums[i];
    const double values = sums[i + 1];
    const double squares = sums[i + 2];
    const double variance = (squares - values * values / count) / std::max(count - 1, 1.0);
    reach.push_back(
        static_cast<float>(std::abs(values / count) + 3 * std::sqrt(std::max(variance, 0.0))));
  }
  return tensor(reach, steps);
}

// Rounding counts with its expected error, so that no grid wins by happening to hit a few values.
Tensor errors_by_step(const Tensor& x, const Grid& grid, const Grid& other) {
  Tensor table = zeros({grid.scales.numel(), kErrorColumns}, DType::Float64);
  auto* rows = mutable_data<double>(table);
  const Grid first = kernels::settle("quanter", grid, x.shape());
  const Grid second = kernels::settle("quanter", other, x.shape());
  for_each_run(x, grid.granularity, [&](int64_t step, std::span<const float> run) {
    const GridError own(kernels::Lattices{first}[step]);
    const GridError others(kernels::Lattices{second}[step]);
    double* row = rows + kErrorColumns * step;
    for (const double value : run) {
      row[0] += own.squared_error(value);
      row[1] += others.squared_error(value);
      row[2] += value * value;
      row[3] += own.beyond(value) != 0 ? value * value : 0;
    }
  });
  return table;
}

bool is_far_worse(std::span<const double> row) {
  const double error = row[0];
  const double others_error = row[1];
  const double power = row[2];
  const double clipped_power = row[3];
  if (error > others_error && error > power / 3) return true;
  return error > 16 * others_error && (error > power / 100 || clipped_power > power / 2);
}

}  // namespace stepgrad::quant
