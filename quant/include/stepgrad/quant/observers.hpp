#pragma once

#include <stepgrad/quant/quanter.hpp>

namespace stepgrad::quant {

/// A quanter whose grid covers a range that it measures; it passes values through unchanged.
class Observer : public Quanter {
 public:
  /// The range found so far, for each step.
  virtual Range range() const = 0;
  Grid grid() const override;

 protected:
  using Quanter::Quanter;
  Tensor apply(const Tensor& x) override { return quantizes_ ? Quanter::apply(x) : x; }
  /// Whether `quantizing` has made it a quanter for training.
  bool quantizes() const { return quantizes_; }

 private:
  friend QuanterFactory quantizing(QuanterFactory observer);
  bool quantizes_ = false;
};

/// With state = rate * state + 1 and accum = rate * accum + value, the average is accum / state.
struct MovingAverageOptions {
  float rate = 0.9F;
};

/// A histogram has `bins` counters per step, or fewer where all steps' would pass 2^22.
struct HistogramOptions {
  int bins = 4096;
};

/// `percent` of the values stay inside the range.
struct PercentileOptions {
  double percent = 99.99;
  HistogramOptions histogram = {};
};

// For a weight, all but the moving average look at its latest values alone, unless `shared`.

/// The largest magnitude seen.
QuanterFactory abs_max_observer(const Spec& spec = {});
/// The least and the greatest value seen.
QuanterFactory min_max_observer(const Spec& spec = {});
/// The moving average of each batch's largest magnitude or, with an offset, of both extremes.
QuanterFactory moving_average_observer(const Spec& spec = {}, MovingAverageOptions options = {});
/// A percentile of the magnitudes or, with an offset, of both tails.
QuanterFactory percentile_observer(const Spec& spec = {}, PercentileOptions options = {});
/// The range with the least squared error of rounding and clipping.
QuanterFactory mse_observer(const Spec& spec = {}, HistogramOptions options = {});

/// Makes any observer a quanter for training: it quantizes, and passes gradients straight through.
QuanterFactory quantizing(QuanterFactory observer);
/// Quantizes by the largest magnitude in the latest training batch or, if `shared`, in all.
QuanterFactory abs_max(const Spec& spec = {});
/// The same with a step for each channel.
QuanterFactory channel_wise_abs_max(Format format = {});
/// `quantizing(moving_average_observer(spec, options))`.
QuanterFactory moving_average_abs_max(const Spec& spec = {}, MovingAverageOptions options = {});

}  // namespace stepgrad::quant
