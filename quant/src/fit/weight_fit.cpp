#include "fit/weight_fit.hpp"

#include <algorithm>
#include <cmath>

#include <stepgrad/autograd/math.hpp>
#include <stepgrad/autograd/quantize.hpp>
#include <stepgrad/autograd/shape.hpp>

#include "fit/matrices.hpp"
#include "quanters/statistics.hpp"

namespace stepgrad::quant {

using namespace detail;

namespace {

// The shares of a range that are tried first go from 1 to 0.2.
constexpr int kFirstShares = 6;
constexpr double kFirstRatio = 0.725;
constexpr int kRefinements = 3;

// For each element of a weight, the index of its step.
Tensor step_indices(const Shape& shape, const Granularity& granularity) {
  const kernels::Runs runs(empty(shape), granularity);
  Tensor indices = empty(shape, DType::Int32, runs.order());
  auto* index = mutable_data<int32_t>(indices);
  for (int64_t run = 0; run < runs.count(); ++run)
    std::fill_n(index + runs.begin(run), runs.length(run), static_cast<int32_t>(runs.step_of(run)));
  return indices;
}

}  // namespace

WeightFit::WeightFit(const QuantizedWeight& weight, Moments moments)
    : weight_(weight.weight),
      moments_(std::move(moments)),
      matrices_(as_matrices(weight_, moments_.sizes)),
      solver_(moments_, matrices_),
      steps_(as_matrices(step_indices(weight_.shape(), weight.quanter->spec().granularity),
                         moments_.sizes)) {}

// Each step's range is a share of that of its values. All steps try their shares in one rounding:
// first far apart, and then ever nearer around the best.
Grid WeightFit::best_grid(const Spec& spec) const {
  const Shape shape = spec.granularity.steps_shape(weight_.shape());
  const Range whole = extremes_by_step(
      "fit", as_weight(solver_.ideal(), moments_.sizes, weight_.shape()), spec.granularity);
  const auto grid_for = [&](const Tensor& shares) {
    return kernels::settle("fit", covering(spec, {whole.min * shares, whole.max * shares}),
                           weight_.shape());
  };
  Tensor best = ones(shape);
  std::vector<double> least(best.numel(), INFINITY);
  const auto attempt = [&](const Tensor& shares) {
    const std::vector<double> errors = solver_.round(grid_for(shares), steps_).errors;
    for (size_t step = 0; step < errors.size(); ++step) {
      if (errors[step] >= least[step]) continue;
      least[step] = errors[step];
      mutable_data(best)[step] = data(shares)[step];
    }
  };
  double ratio = kFirstRatio;
  for (int i = 0; i < kFirstShares; ++i) attempt(full(shape, std::pow(ratio, i)));
  for (int round = 0; round < kRefinements; ++round) {
    ratio = std::sqrt(ratio);
    const Tensor centre = clone(best);
    attempt(centre * ratio);
    attempt(centre / ratio);
  }
  return grid_for(best);
}

Tensor WeightFit::values_on(const Grid& grid) const {
  const Grid settled = kernels::settle("fit", grid, weight_.shape());
  const Tensor values = solver_.polish(solver_.round(settled, steps_).values, settled, steps_);
  return as_weight(values, moments_.sizes, weight_.shape());
}

void WeightFit::put(const Tensor& values, Variant& variant) const {
  variant.replace(weight_, values);
  const Tensor lost = transpose(matrices_ - as_matrices(values, moments_.sizes), 1, 2);
  for (const Moments::Means& means : moments_.means) {
    const Tensor& state = means.shift.state;
    const Tensor lacking = reshape(means.error + matmul(means.input, lost), state.shape());
    variant.replace(state, state + lacking * means.shift.sign);
  }
}

Tensor WeightFit::squared_error(const Tensor& difference) const {
  Tensor total = zeros({});
  for (const Moments::Block& block : moments_.blocks) {
    const Tensor part = block.columns_of(difference);
    total = total + sum(matmul(part, block.inputs) * part);
  }
  return total;
}

double WeightFit::error_against_nearest(const Tensor& values, const Grid& grid) const {
  const Tensor lost = matrices_ - as_matrices(fake_quantize(weight_, grid), moments_.sizes);
  double nearest = squared_error(lost).item();
  for (const Moments::Means& means : moments_.means)
    nearest += means.share * sum(pow(matmul(means.input, transpose(lost, 1, 2)), 2)).item();
  const double fitted = squared_error(solver_.ideal() - as_matrices(values, moments_.sizes)).item();
  return nearest > 0 ? std::max(fitted, 0.0) / nearest : 1;
}

}  // namespace stepgrad::quant
