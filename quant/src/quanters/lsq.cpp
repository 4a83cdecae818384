#include <stepgrad/quant/lsq.hpp>

#include <algorithm>
#include <array>
#include <cmath>

#include <stepgrad/autograd/quantize.hpp>
#include <stepgrad/autograd/tape.hpp>
#include <stepgrad/autograd/update_rule.hpp>

#include "autograd/collectives.hpp"
#include "autograd/watched_quantize.hpp"
#include "core/fail.hpp"
#include "nn/pass_watch.hpp"
#include "passes/sharding.hpp"
#include "quanters/range_guard.hpp"
#include "quanters/statistics.hpp"

namespace stepgrad::quant {

using namespace detail;

namespace {

constexpr float kWarmUpShare = 0.1F;
// An estimate this many times the step replaces it instead.
constexpr float kFarOff = 8;
// The flag of a grid that calibration has set, and neither training nor a seed has touched.
constexpr const char* kOnlyCalibrated = "only_calibrated";
// The flag of a grid that has seen only constant batches, which count as one.
constexpr const char* kConstant = "constant";

// The same values, but a fused chain behind `x` stays deferred when they are read, and so its
// floats are not kept until backward.
Tensor still_deferred(const Tensor& x) {
  const auto deferred = deferred_of(x);
  return deferred && !deferred->persistent() ? deferred_tensor(x.shape(), order_of(x), deferred)
                                             : x;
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
  return tensor(scales, along_axis(x.rank(), axis, steps[axis])) * ones(steps);
}

}  // namespace

// What lasts no longer than a forward pass or an update, and so is not saved.
struct LsqQuanter::Working {
  PassWatch passes;
  int64_t earlier_batches = 0;
  bool after_constants = false;  // Whether all of those were constant.
  bool measures = false;
  Grid before;  // The grid as this pass found it.
  Range seen;   // The extremes of the pass's calls so far.
  Range start;  // The range that they suggest.
  std::shared_ptr<RangeGuard> guard;
};

LsqQuanter::LsqQuanter(const Spec& spec, const Site& site, const LsqOptions& options)
    : Quanter(spec, site),
      step(parameter("step", ones(steps_shape()))),
      zero_point(parameter("zero_point", this->spec().offset == Offset::ZeroPoint
                                             ? zeros(steps_shape())
                                             : Tensor())),
      offset(parameter("offset",
                       this->spec().offset == Offset::Real ? zeros(steps_shape()) : Tensor())),
      options_(options),
      working_(std::make_shared<Working>()) {
  if (options.batch_init < 1 || !(options.step_gain >= 0 && options.offset_gain >= 0)) {
    fail("lsq", "batch_init must be positive and the gains not negative");
  }
  const float lowest = this->spec().format.lowest();
  const float highest = this->spec().format.highest();
  const float gain = options.offset_gain * (highest - lowest);
  set_update_rule(step, {.multiplicative = true, .gain = options.step_gain, .lowest = kLeastStep});
  if (zero_point.defined())
    set_update_rule(zero_point, {.gain = gain, .lowest = lowest, .highest = highest});
  if (offset.defined()) set_update_rule(offset, {.gain = gain, .unit = step});
  set_flag(kOnlyCalibrated, false);
  set_flag(kConstant, false);
  if (options.guarded && options.step_gain > 0) {
    working_->guard = std::make_shared<RangeGuard>(this->spec(), options, step,
                                                   zero_point.defined() ? zero_point : offset);
    impl(step).update_guard = working_->guard;
  }
}

Grid LsqQuanter::grid() const {
  return {spec().format, spec().granularity, step, zero_point, offset};
}

void LsqQuanter::assign(const Grid& values) {
  step.copy_from(values.scales);
  if (zero_point.defined()) zero_point.copy_from(values.zero_points);
  if (offset.defined()) offset.copy_from(values.offsets);
}

void LsqQuanter::seed(const Range& range) {
  const NoGrad unrecorded;
  assign(covering(range));
  set_flag(kOnlyCalibrated, false);
  set_flag(kConstant, false);
  set_batches(options_.batch_init);
}

// The range that values with the extremes `seen` suggest: those, or a signed weight's three sigmas.
Range LsqQuanter::start_for(const Tensor& x, const Range& seen) const {
  const Format& format = spec().format;
  if (!site().weight_shape || spec().offset != Offset::None || format.lowest() == 0) return seen;
  const float half_range = format.is_integer() ? format.highest() + 1 : format.highest();
  const Tensor sums = across_ranks(sums_by_step(x, spec().granularity), distributed::Reduce::Sum);
  const Tensor top = three_sigma_reach(sums, steps_shape()) * (format.highest() / half_range);
  Range three_sigmas{-top, top};
  if (!options_.guarded) return three_sigmas;

  // Three sigmas miss the few large values of a sparse weight.
  const Tensor table = across_ranks(errors_by_step(x, covering(three_sigmas), covering(seen)),
                                    distributed::Reduce::Sum);
  std::vector<bool> misses;
  misses.reserve(table.size(0));
  for (int64_t row = 0; row < table.size(0); ++row)
    misses.push_back(is_far_worse({data<double>(table) + kErrorColumns * row, kErrorColumns}));
  const Tensor missed = tensor(misses, steps_shape());
  return {where(missed, seen.min, three_sigmas.min), where(missed, seen.max, three_sigmas.max)};
}

// Whether all values of the pass so far are the same, and there are several.
bool LsqQuanter::is_constant(const Tensor& x, const Range& seen) const {
  if (!options_.guarded || min(seen.min).item() != max(seen.max).item()) return false;
  return across_ranks(full({}, static_cast<double>(x.numel())), distributed::Reduce::Sum).item() >
         1;
}

// A second calibration measures anew. What was learned or seeded stays if it suits the first batch
// that shows a range.
void LsqQuanter::restart_if_stale(const Tensor& x) {
  bool stale = !calibrated() || flag(kOnlyCalibrated);
  if (!stale) {
    const Range seen = extremes(x);
    if (is_constant(x, seen)) return;
    const Tensor table = across_ranks(errors_by_step(x, grid(), covering(start_for(x, seen))),
                                      distributed::Reduce::Sum);
    std::array<double, kErrorColumns> totals{};
    for (int64_t i = 0; i < table.numel(); ++i)
      totals.at(i % kErrorColumns) += data<double>(table)[i];
    stale = is_far_worse(totals);
  }
  calibration_begins_ = false;
  set_flag(kOnlyCalibrated, stale);
  if (stale) set_batches(0);
}

void LsqQuanter::begin_pass() {
  Working& pass = *working_;
  pass.earlier_batches = batches();
  pass.after_constants = batches() == 1 && flag(kConstant);
  pass.measures =
      batches() < options_.batch_init || pass.after_constants || (calibrating_ && options_.guarded);
  pass.seen = pass.start = {};
  pass.before = {};
  // A first batch replaces the grid, so there is nothing to keep.
  if (!pass.measures || pass.earlier_batches == 0) return;
  pass.before = grid();
  for (Tensor* part : {&pass.before.scales, &pass.before.zero_points, &pass.before.offsets}) {
    if (part->defined()) *part = snapshot(*part);
  }
}

// For each step, how much of the way it goes from where the pass found it to an estimate.
Tensor LsqQuanter::share_of(const Grid& estimate) const {
  const Working& pass = *working_;
  const bool warming = pass.earlier_batches < options_.batch_init;
  Tensor share = full(steps_shape(), warming ? kWarmUpShare : 0);
  if (!options_.guarded) return share;
  // With many codes, clipping costs far more than a range that is too wide.
  const float far = warming ? std::min(1 + 64 / Codes(spec()).count(), kFarOff) : kFarOff;
  return where(estimate.scales > far * pass.before.scales, 1, share);
}

// All calls of one pass make one batch, so each starts again from the grid that the pass found.
// Returns whether the batch counts towards the warm-up.
bool LsqQuanter::warm_up(const Tensor& x) {
  Working& pass = *working_;
  const Range seen = extremes(still_deferred(x));
  pass.seen = united(pass.seen, seen);
  pass.start = united(pass.start, start_for(x, seen));
  Grid estimate = covering(pass.start);
  const bool constant = is_constant(x, pass.seen);
  if (pass.earlier_batches == 0 || pass.after_constants) {
    // Constant batches are covered, and forgotten as soon as another kind comes.
    const bool adds = constant && pass.after_constants;
    assign(adds ? covering(united(reach_of(pass.before), pass.start)) : estimate);
    set_flag(kConstant, constant);
    return !pass.after_constants;
  }
  // Zeros say nothing about the range, and no constant may move a grid that is yet to be judged.
  if (constant && (calibration_begins_ || max(pass.seen.max).item() == 0)) return false;
  const Tensor share = share_of(estimate);
  const auto blend = [&](Tensor& target, const Tensor& own) {
    if (own.defined()) target = own * (1 - share) + target * share;
  };
  blend(estimate.scales, pass.before.scales);
  blend(estimate.zero_points, pass.before.zero_points);
  blend(estimate.offsets, pass.before.offsets);
  assign(estimate);
  return true;
}

void LsqQuanter::observe(const Tensor& x) {
  Working& pass = *working_;
  if (!pass.passes.repeats() || !calibrated()) {
    if (pass.guard && !step.grad().defined()) pass.guard->forget();
    if (calibration_begins_) restart_if_stale(x);
    if (!calibrating_) set_flag(kOnlyCalibrated, false);
    begin_pass();
  }
  const bool counts = !pass.measures || warm_up(x);
  // The caller adds one.
  set_batches(pass.earlier_batches - (counts ? 0 : 1));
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
  const FakeQuantizeOptions options{gradient_scale(x, spec(), site(), steps_shape(), spans_ranks)};
  const std::shared_ptr<RangeGuard>& guard = working_->guard;
  if (!guard || frozen()) return fake_quantize(x, learned, options);
  return watched_fake_quantize(x, learned, options,
                               [guard, spans_ranks](auto seen) { guard->take(seen, spans_ranks); });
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
