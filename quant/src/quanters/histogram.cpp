// The observers that keep a histogram.
#include <algorithm>
#include <cmath>
#include <numeric>

#include <stepgrad/autograd/quantize.hpp>
#include <stepgrad/autograd/shape.hpp>
#include <stepgrad/quant/observers.hpp>

#include "core/counts.hpp"
#include "core/fail.hpp"
#include "nn/pass_watch.hpp"
#include "passes/sharding.hpp"
#include "quanters/observer_factory.hpp"
#include "quanters/statistics.hpp"

namespace stepgrad::quant {

using namespace detail;

namespace {

constexpr int64_t kMostCounters = int64_t{1} << 22;
constexpr int64_t kLeastBins = 16;

// For each step, equal bins from -reach to reach. The reach is the least power of two above all
// magnitudes so far, so when it grows, whole bins merge and no count is ever estimated. The result
// does not depend on how the values were batched.
class HistogramObserver : public Observer {
 protected:
  HistogramObserver(const Spec& spec, const Site& site, HistogramOptions options)
      : Observer(spec, site),
        steps_(numel(steps_shape())),
        bins_(std::max(std::min<int64_t>(options.bins, kMostCounters / steps_on_all_ranks()),
                       kLeastBins) /
              2 * 2),
        counts_(buffer("counts", zeros(counts_shape(), DType::Int64))) {
    if (options.bins < kLeastBins)
      fail("histogram", "{} bins are fewer than {}", options.bins, kLeastBins);
  }

  int64_t steps_on_all_ranks() const {
    Shape shape = steps_shape();
    if (const auto shard = shard_of_steps(*this)) shape[shard->axis] = shard->whole;
    return numel(shape);
  }

  Shape counts_shape() const {
    Shape shape = steps_shape();
    shape.push_back(bins_);
    return shape;
  }

  // The width of each step's bins; bin i starts at (i - bins / 2) * width.
  std::vector<double> widths() const {
    std::vector<double> list;
    const float* lows = data(min_);
    const float* highs = data(max_);
    for (int64_t step = 0; step < steps_; ++step) {
      // Bins are indexed by these numbers, which may have come from a file.
      if (!(std::isfinite(lows[step]) && std::isfinite(highs[step]) && lows[step] <= highs[step]))
        fail("histogram", "its saved range, {} to {}, is damaged", lows[step], highs[step]);
      const int exponent = std::ilogb(std::max({-lows[step], highs[step], kLeastStep})) + 1;
      list.push_back(std::ldexp(2.0, exponent) / static_cast<double>(bins_));
    }
    return list;
  }

  void observe(const Tensor& x) override {
    const Range batch = extremes(x);
    const bool repeated = passes_.repeats();
    const bool fresh = (site().weight_shape && !site().shared && !repeated) || !calibrated();
    const std::vector<double> before = widths();
    min_.copy_from(fresh ? batch.min : minimum(min_, batch.min));
    max_.copy_from(fresh ? batch.max : maximum(max_, batch.max));
    const std::vector<double> after = widths();

    const int64_t half = bins_ / 2;
    auto* counts = mutable_data<int64_t>(counts_);
    if (fresh) std::fill_n(counts, counts_.numel(), 0);
    for (int64_t step = 0; step < steps_ && !fresh; ++step) {
      if (after[step] == before[step]) continue;
      int64_t* row = counts + step * bins_;
      const std::vector<int64_t> old(row, row + bins_);
      std::fill_n(row, bins_, 0);
      for (int64_t bin = 0; bin < bins_; ++bin) {
        int64_t& merged =
            row[half + static_cast<int64_t>(std::floor(static_cast<double>(bin - half) *
                                                       (before[step] / after[step])))];
        merged = add_counts(merged, old[bin]);
      }
    }
    const Tensor added = zeros(counts_.shape(), DType::Int64);
    auto* own = mutable_data<int64_t>(added);
    for_each_run(x, spec().granularity, [&](int64_t step, std::span<const float> run) {
      int64_t* middle = own + step * bins_ + half;
      const double per_unit = 1 / after[step];
      for (const float value : run) {
        const double place = value * per_unit;
        // The floor, which without SSE4.1 would be a call into libm.
        const auto truncated = static_cast<int64_t>(place);
        ++middle[truncated - (place < static_cast<double>(truncated) ? 1 : 0)];
      }
    });
    const Tensor everywhere = across_ranks(added, distributed::Reduce::Sum);
    std::transform(counts, counts + counts_.numel(), data<int64_t>(everywhere), counts, add_counts);
  }

  PassWatch passes_;
  int64_t steps_;
  int64_t bins_;
  Tensor counts_;
  Tensor min_ = buffer("min", zeros(steps_shape()));
  Tensor max_ = buffer("max", zeros(steps_shape()));
};

class PercentileObserver : public HistogramObserver {
 public:
  PercentileObserver(const Spec& spec, const Site& site, PercentileOptions options)
      : HistogramObserver(spec, site, options.histogram), outside_(1 - options.percent / 100) {
    if (!(options.percent > 0 && options.percent <= 100)) {
      fail("percentile", "{} percent is outside (0, 100]", options.percent);
    }
  }

  // Drops whole bins from the ends for as long as they hold no more than may lie outside.
  Range range() const override {
    const std::vector<double> width = widths();
    const int64_t half = bins_ / 2;
    std::vector<float> lows;
    std::vector<float> highs;
    for (int64_t step = 0; step < steps_; ++step) {
      const auto* row = data<int64_t>(counts_) + step * bins_;
      const double allowed = outside_ * std::accumulate(row, row + bins_, 0.0);
      const auto droppable = [&](double most, int64_t limit, const auto& count) {
        int64_t bins = 0;
        for (; bins < limit; ++bins) {
          most -= static_cast<double>(count(bins));
          if (most < 0) break;
        }
        return bins;
      };
      const auto from_below = [&](int64_t i) { return row[i]; };
      const auto from_above = [&](int64_t i) { return row[bins_ - 1 - i]; };
      int64_t below =
          droppable(allowed, half, [&](int64_t i) { return from_below(i) + from_above(i); });
      int64_t above = below;
      if (spec().offset != Offset::None) {
        below = droppable(allowed / 2, bins_, from_below);
        above = droppable(allowed / 2, bins_, from_above);
      }
      lows.push_back(static_cast<float>(static_cast<double>(below - half) * width[step]));
      highs.push_back(static_cast<float>(static_cast<double>(half - above) * width[step]));
    }
    const auto within = [&](const std::vector<float>& edges) {
      return minimum(maximum(tensor(edges, steps_shape()), min_), max_);
    };
    return {within(lows), within(highs)};
  }

 private:
  double outside_;
};

class MseObserver : public HistogramObserver {
 public:
  MseObserver(const Spec& spec, const Site& site, HistogramOptions options)
      : HistogramObserver(spec, site, options) {}

  // Tries ranges ever smaller by one factor: both ends together, then each end alone if there is
  // an offset to place them by.
  Range range() const override {
    constexpr int kTries = 80;
    constexpr double kShrink = 0.95;
    const auto rows = [](const Tensor& x) { return reshape(x, {-1}); };
    const Tensor width = reshape(cast(tensor(widths()), DType::Float32), {-1, 1});
    const Tensor centres = (arange(bins_) - static_cast<double>(bins_ - 1) / 2) * width;
    const Tensor counts = reshape(cast(counts_, DType::Float32), {steps_, bins_});
    const auto error_of = [&](const Range& range) {
      Grid grid = covering(range);
      grid.granularity = per_channel(0);
      const Tensor difference = (fake_quantize(centres, grid) - centres) / width;
      return sum(difference * difference * counts, 1);
    };

    const Range whole{rows(min_), rows(max_)};
    Range best = whole;
    Tensor least = error_of(best);
    const auto search = [&](bool low_end, bool high_end) {
      const Tensor anchor = minimum(maximum(0, whole.min), whole.max);
      for (int i = 0; i < kTries; ++i) {
        const auto shrunk = [&](const Tensor& end) {
          return anchor + (end - anchor) * std::pow(kShrink, i);
        };
        const Range tried{low_end ? shrunk(whole.min) : best.min,
                          high_end ? shrunk(whole.max) : best.max};
        const Tensor error = error_of(tried);
        best = {where(error < least, tried.min, best.min),
                where(error < least, tried.max, best.max)};
        least = minimum(least, error);
      }
    };
    search(true, true);
    if (spec().offset != Offset::None) {
      search(true, false);
      search(false, true);
    }
    // With under two bins to a step, the search would only have fitted the grid to their centres.
    const Tensor too_coarse = covering(whole).scales < rows(width) * 2;
    return {reshape(where(too_coarse, whole.min, best.min), steps_shape()),
            reshape(where(too_coarse, whole.max, best.max), steps_shape())};
  }
};

}  // namespace

QuanterFactory percentile_observer(const Spec& spec, PercentileOptions options) {
  return observer_factory<PercentileObserver>(spec, options);
}

QuanterFactory mse_observer(const Spec& spec, HistogramOptions options) {
  return observer_factory<MseObserver>(spec, options);
}

}  // namespace stepgrad::quant
