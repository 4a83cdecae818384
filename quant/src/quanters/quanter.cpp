#include <stepgrad/quant/quanter.hpp>

#include <algorithm>

#include <stepgrad/autograd/quantize.hpp>
#include <stepgrad/autograd/tape.hpp>

#include "autograd/op.hpp"
#include "core/counts.hpp"
#include "passes/sharding.hpp"
#include "quanters/spec_text.hpp"
#include "quanters/statistics.hpp"

namespace stepgrad::quant {

using namespace detail;

namespace {

constexpr std::string_view kWho = "quanter";

// The spec as its site completes it, and the shape of its steps.
std::pair<Spec, Shape> fitted(Spec spec, const Site& site) {
  spec.format.bits = std::max(spec.format.bits, site.min_bits);
  kernels::check_format(kWho, spec.format);
  if (!spec.format.is_integer() && spec.offset == Offset::ZeroPoint) {
    fail(kWho, "{} has no zero points", to_string(spec.format));
  }
  if (site.needs_both_signs && spec.format.lowest() == 0 && spec.offset == Offset::None)
    spec.offset = Offset::ZeroPoint;
  Granularity& granularity = spec.granularity;
  if (granularity.sharing == Sharing::Tensor) {
    granularity = per_tensor();
    return {spec, {}};
  }
  const bool groups = granularity.sharing == Sharing::Group;
  const int axis = granularity.axis.value_or(groups ? site.group_axis : site.channel_axis);
  if (site.weight_shape) {
    granularity.axis = wrap_axis(kWho, axis, static_cast<int>(site.weight_shape->size()));
    return {spec, granularity.steps_shape(*site.weight_shape)};
  }
  if (groups)
    fail(kWho, "steps per group are for weights; quantize an activation per tensor or per channel");
  if (axis != site.channel_axis || site.channels < 1) {
    fail(kWho,
         "steps per channel need the size of axis {} of this activation; give it in the "
         "layer's ActivationAxes, as in Stub({{.axis = {}, .channels = 16}})",
         axis, axis);
  }
  granularity.axis = axis;
  return {spec, {site.channels}};
}

}  // namespace

Quanter::Quanter(const Spec& spec, const Site& site)
    : site_(site), batches_(buffer("batches", zeros({}, DType::Int64))) {
  std::tie(spec_, steps_shape_) = fitted(spec, site);
  set_setting("grid", spec_text(spec_));
  freeze(false);
  enable(true);
}

std::string Quanter::describe() const { return spec_text(spec_); }

Tensor Quanter::forward(const Tensor& x) {
  if (!enabled()) return x;
  expect_float(kWho, x);
  if (spec_.granularity.steps_shape(x.shape()) != steps_shape_) {
    fail(kWho, "input {} does not fit steps {} {}", to_string(x.shape()), to_string(steps_shape_),
         to_string(spec_.granularity));
  }
  // A rank with an empty share of a batch still takes part in finding the statistics.
  if (training() && !frozen() && (x.numel() > 0 || distributed::size() > 1)) {
    const NoGrad unrecorded;
    observe(x);
    set_batches(add_counts(batches(), 1));
  }
  return apply(x);
}

Tensor Quanter::apply(const Tensor& x) {
  expect_calibrated();
  return fake_quantize(x, grid(), {.pass_through = true});
}

void Quanter::expect_calibrated() const {
  if (!calibrated())
    fail(kWho, "it has seen no data; train or calibrate the model before using it so");
}

Tensor Quanter::across_ranks(const Tensor& statistic, distributed::Reduce reduce) const {
  const bool spans = site_.split ? !shard_of_steps(*this) : !site_.weight_shape;
  return spans && distributed::size() > 1 ? distributed::all_reduce(statistic, reduce) : statistic;
}

Range Quanter::extremes(const Tensor& x) const {
  const Range range = extremes_by_step(kWho, x, spec_.granularity);
  Range all{across_ranks(range.min, distributed::Reduce::Min),
            across_ranks(range.max, distributed::Reduce::Max)};
  if (data(all.min)[0] > data(all.max)[0]) fail(kWho, "the batch is empty on every rank");
  return all;
}

Grid Quanter::covering(const Range& range) const { return quant::covering(spec_, range); }

QuanterFactory none() {
  return [](const Site&) { return nullptr; };
}

QuanterFactory shared(QuanterFactory factory) {
  factory.identity_ = std::make_shared<char>();
  return factory;
}

}  // namespace stepgrad::quant
