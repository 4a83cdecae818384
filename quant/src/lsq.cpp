#include <stepgrad/quant/lsq.hpp>

#include <cmath>

#include <stepgrad/autograd/quantize.hpp>
#include <stepgrad/autograd/tape.hpp>
#include <stepgrad/autograd/update_rule.hpp>

#include "autograd/collectives.hpp"
#include "core/fail.hpp"
#include "sharding.hpp"
#include "statistics.hpp"

namespace stepgrad::quant {

using namespace detail;

namespace {

constexpr float kWarmUpShare = 0.1F;

// The same values, but a fused chain behind `x` stays deferred when they are read, and so its
// floats are not kept until backward.
Tensor passing(const Tensor& x) {
  const auto deferred = deferred_of(x);
  return deferred && !deferred->persistent() ? deferred_tensor(x.shape(), order_of(x), deferred)
                                             : x;
}

// [steps, 3]: the count, the sum and the sum of squares of the values that share each step.
Tensor sums_by_step(const Tensor& x, const Granularity& granularity, const Shape& steps) {
  Tensor table = zeros({numel(steps), 3}, DType::Float64);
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

// max(|mean - 3 std|, |mean + 3 std|) from those sums.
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

// g = 1 / sqrt(N * Qp) for the N values that share a step, in one sample for an activation.
Tensor gradient_scale(const Tensor& x, const Spec& spec, const Site& site, const Shape& steps,
                      bool spans_ranks) {
  const auto for_count = [&](int64_t count) {
    return static_cast<float>(
        1 / std::sqrt(static_cast<double>(std::max<int64_t>(count, 1)) * spec.format.highest()));
  };
  if (spec.granularity.sharing != Sharing::Group) {
    const bool batched = !site.weight_shape && x.rank() > 1 && spec.granularity.axis != 0;
    Shape shape = x.shape();
    if (site.split && spans_ranks)
      shape[wrap_axis("lsq", site.split->axis, x.rank())] = site.split->whole;
    return full({}, for_count(extent(shape, batched ? 1 : 0, x.rank()) / numel(steps)));
  }
  const int axis = spec.granularity.axis.value_or(0);
  const int64_t size = spec.granularity.group_size;
  std::vector<float> scales(steps[axis], for_count(size));
  scales.back() = for_count(x.size(axis) - (steps[axis] - 1) * size);
  Shape along(x.rank(), 1);
  along[axis] = steps[axis];
  return tensor(scales, along) * ones(steps);
}

}  // namespace

LsqQuanter::LsqQuanter(const Spec& spec, const Site& site, const LsqOptions& options)
    : Quanter(spec, site),
      step(parameter("step", ones(steps_shape()))),
      zero_point(parameter("zero_point",
                           spec.offset == Offset::ZeroPoint ? zeros(steps_shape()) : Tensor())),
      offset(parameter("offset", spec.offset == Offset::Real ? zeros(steps_shape()) : Tensor())),
      batch_init_(options.batch_init) {
  if (options.batch_init < 1 || !(options.step_gain >= 0 && options.offset_gain >= 0)) {
    fail("lsq", "batch_init must be positive and the gains not negative");
  }
  const float lowest = spec.format.lowest();
  const float highest = spec.format.highest();
  const float gain = options.offset_gain * (highest - lowest);
  set_update_rule(step, {.multiplicative = true, .gain = options.step_gain, .lowest = kLeastStep});
  if (zero_point.defined())
    set_update_rule(zero_point, {.gain = gain, .lowest = lowest, .highest = highest});
  if (offset.defined()) set_update_rule(offset, {.gain = gain, .unit = step});
}

Grid LsqQuanter::grid() const {
  return {spec().format, spec().granularity, step, zero_point, offset};
}

void LsqQuanter::blend(const Grid& estimate, float share) {
  const auto move = [&](const Tensor& own, const Tensor& target) {
    if (own.defined()) own.copy_from(share == 1 ? target : own * (1 - share) + target * share);
  };
  move(step, estimate.scales);
  move(zero_point, estimate.zero_points);
  move(offset, estimate.offsets);
}

void LsqQuanter::seed(const Range& range) {
  const NoGrad unrecorded;
  blend(covering(range), 1);
  set_batches(batch_init_);
}

void LsqQuanter::observe(const Tensor& x) {
  if (batches() >= batch_init_) return;
  Grid estimate = covering(extremes(passing(x)));
  if (site().weight_shape && spec().offset == Offset::None && spec().format.lowest() < 0) {
    const Format& format = spec().format;
    const float half_range = format.is_integer() ? format.highest() + 1 : format.highest();
    const Tensor sums =
        across_ranks(sums_by_step(x, spec().granularity, steps_shape()), distributed::Reduce::Sum);
    estimate.scales = maximum(three_sigma_reach(sums, steps_shape()) / half_range, kLeastStep);
  }
  blend(estimate, calibrated() ? kWarmUpShare : 1);
}

Tensor LsqQuanter::apply(const Tensor& x) {
  expect_calibrated();
  Grid learned = grid();
  // A step that spans the ranks' shares of the values gathers its gradient from them all.
  const bool spans_ranks = site().split && !shard_of_steps(*this);
  for (Tensor* part : {&learned.scales, &learned.zero_points, &learned.offsets}) {
    if (part->defined() && frozen()) *part = detach(*part);
    if (part->defined() && spans_ranks) *part = fan_out(*part);
  }
  return fake_quantize(x, learned, {gradient_scale(x, spec(), site(), steps_shape(), spans_ranks)});
}

QuanterFactory lsq(const Spec& spec, const LsqOptions& options) {
  kernels::check_format("lsq", spec.format);
  return [=](const Site& site) { return std::make_shared<LsqQuanter>(spec, site, options); };
}

QuanterFactory lsq_plus_act(const LsqPlusActOptions& options) {
  const bool is_unsigned = options.all_positive || options.offset == Offset::ZeroPoint;
  const Format format{is_unsigned ? Encoding::Unsigned : Encoding::Signed, options.bits};
  return lsq({format, per_tensor(), options.offset}, options.learning);
}

QuanterFactory lsq_plus_weight(const LsqPlusWeightOptions& options) {
  const Format format{options.narrow ? Encoding::Narrow : Encoding::Signed, options.bits};
  return lsq({format, options.granularity}, options.learning);
}

}  // namespace stepgrad::quant
