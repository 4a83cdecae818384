// The observers that keep extremes.
#include <stepgrad/quant/observers.hpp>

#include <stepgrad/autograd/math.hpp>
#include <stepgrad/autograd/shape.hpp>

#include "core/fail.hpp"
#include "nn/pass_watch.hpp"
#include "quanters/observer_factory.hpp"
#include "quanters/ranges.hpp"
#include "quanters/shared_factory.hpp"

namespace stepgrad::quant {
namespace {

Range symmetric(const Range& range) {
  const Tensor magnitude = magnitudes(range);
  return {-magnitude, magnitude};
}

// An observer to which a batch is no more than its extremes.
class ExtremesObserver : public Observer {
 public:
  // A seed counts as the first batch. A plain observer is there to measure anew, and takes none.
  void seed(const Range& range) override {
    if (!quantizes()) return;
    take(range, false);
    set_batches(1);
  }

 protected:
  ExtremesObserver(const Spec& spec, const Site& site) : Observer(spec, site) {}
  // All that one forward pass shows it is one batch.
  void observe(const Tensor& x) final {
    const Range seen = extremes(x);
    if (!passes_.repeats() || !calibrated()) batch_ = {};
    // Zeros fit any grid, and the grid for zeros fits nothing else.
    if (calibrated() && max(symmetric(seen).max).item() == 0) return;
    const bool revised = batch_.min.defined();
    batch_ = united(batch_, seen);
    take(batch_, revised);
  }
  // A `revised` batch stands in place of the one before it, which it contains.
  virtual void take(const Range& batch, bool revised) = 0;

 private:
  detail::PassWatch passes_;
  Range batch_;
};

// The extremes of all batches, or of the latest; if shared, that would be one place's alone.
class MinMaxObserver : public ExtremesObserver {
 public:
  MinMaxObserver(const Spec& spec, const Site& site, bool latest_only = false)
      : ExtremesObserver(spec, site),
        latest_only_((latest_only || site.weight_shape) && !site.shared) {}
  Range range() const override { return {clone(min_), clone(max_)}; }

 protected:
  void take(const Range& batch, bool /*revised*/) override {
    Range kept = batch;
    if (calibrated() && latest_only_) {
      // A channel of zeros keeps its range.
      const Tensor blank = symmetric(batch).max == 0;
      kept = {where(blank, min_, batch.min), where(blank, max_, batch.max)};
    } else if (calibrated()) {
      kept = united({min_, max_}, batch);
    }
    min_.copy_from(kept.min);
    max_.copy_from(kept.max);
  }

 private:
  bool latest_only_;
  Tensor min_ = buffer("min", zeros(steps_shape()));
  Tensor max_ = buffer("max", zeros(steps_shape()));
};

struct AbsMaxObserver : MinMaxObserver {
  using MinMaxObserver::MinMaxObserver;
  Range range() const override { return symmetric(MinMaxObserver::range()); }
};

class MovingAverageObserver : public ExtremesObserver {
 public:
  MovingAverageObserver(const Spec& spec, const Site& site, float rate)
      : ExtremesObserver(spec, site), rate_(rate) {
    if (!(rate >= 0 && rate <= 1))
      detail::fail("moving average", "the rate {} is outside 0 to 1", rate);
  }
  Range range() const override {
    const Tensor state = maximum(state_, 1);
    return {min_accum_ / state, max_accum_ / state};
  }

 protected:
  void take(const Range& seen, bool revised) override {
    const Range batch = spec().offset == Offset::None ? symmetric(seen) : seen;
    if (!revised) {
      state_.copy_from(state_ * rate_ + 1);
      faded_ = {min_accum_ * rate_, max_accum_ * rate_};
    }
    min_accum_.copy_from(faded_.min + batch.min);
    max_accum_.copy_from(faded_.max + batch.max);
  }

 private:
  float rate_;
  Range faded_;  // What earlier batches still add.
  Tensor state_ = buffer("state", zeros({}));
  Tensor min_accum_ = buffer("min_accum", zeros(steps_shape()));
  Tensor max_accum_ = buffer("max_accum", zeros(steps_shape()));
};

}  // namespace

Grid Observer::grid() const {
  Grid found = covering(range());
  if (found.zero_points.defined()) found.zero_points = round(found.zero_points);
  return found;
}

QuanterFactory abs_max_observer(const Spec& spec) { return observer_factory<AbsMaxObserver>(spec); }

QuanterFactory min_max_observer(const Spec& spec) { return observer_factory<MinMaxObserver>(spec); }

QuanterFactory moving_average_observer(const Spec& spec, MovingAverageOptions options) {
  return observer_factory<MovingAverageObserver>(spec, options.rate);
}

QuanterFactory quantizing(QuanterFactory observer) {
  const bool is_shared = detail::SharedFactory::identity(observer) != nullptr;
  const QuanterFactory made = [observer = std::move(observer)](const Site& site) {
    std::shared_ptr<Quanter> quanter = observer(site);
    if (quanter) quanter->as<Observer>().quantizes_ = true;
    return quanter;
  };
  return is_shared ? shared(made) : made;
}

QuanterFactory abs_max(const Spec& spec) {
  return quantizing(observer_factory<AbsMaxObserver>(spec, true));
}

QuanterFactory channel_wise_abs_max(Format format) { return abs_max({format, per_channel()}); }

QuanterFactory moving_average_abs_max(const Spec& spec, MovingAverageOptions options) {
  return quantizing(moving_average_observer(spec, options));
}

}  // namespace stepgrad::quant
