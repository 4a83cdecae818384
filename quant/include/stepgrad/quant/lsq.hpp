#pragma once

#include <stepgrad/quant/quanter.hpp>

// Learned step size quantization: LSQ (Esser et al. 2020) and LSQ+ (Bhalgat et al. 2020).
namespace stepgrad::quant {

/// How learned steps and offsets start and move.
struct LsqOptions {
  int batch_init = 20;    ///< The first batches, during which the data sets them too.
  float step_gain = 10;   ///< An optimizer's update u takes a step s to s * exp(-step_gain * u).
  float offset_gain = 1;  ///< It moves an offset by offset_gain * u times the whole range.
  /// Whether a start or an update that would leave a useless range is corrected; the papers' are
  /// not.
  bool guarded = true;
};

/// An activation is unsigned with a zero point, and otherwise signed unless `all_positive`.
struct LsqPlusActOptions {
  int bits = 8;
  Offset offset = Offset::ZeroPoint;
  bool all_positive = false;
  LsqOptions learning = {};
};

/// A weight is signed and has no offset; `narrow` leaves out the lowest code.
struct LsqPlusWeightOptions {
  int bits = 8;
  Granularity granularity = per_channel();
  bool narrow = false;
  LsqOptions learning = {};
};

/// A quanter whose step and offset are parameters.
class LsqQuanter : public Quanter {
 public:
  LsqQuanter(const Spec& spec, const Site& site, const LsqOptions& options = {});

  const Tensor step;
  const Tensor zero_point;  ///< A real number that is rounded in use; only for Offset::ZeroPoint.
  const Tensor offset;      ///< Only for Offset::Real.

  Grid grid() const override;
  void seed(const Range& range) override;

 protected:
  void observe(const Tensor& x) override;
  Tensor apply(const Tensor& x) override;

 private:
  friend void calibrate(nn::Layer& model, const std::function<void()>& run);
  struct Working;

  Range start_for(const Tensor& x, const Range& seen) const;
  bool is_constant(const Tensor& x, const Range& seen) const;
  void restart_if_stale(const Tensor& x);
  void begin_pass();
  Tensor share_of(const Grid& estimate) const;
  bool warm_up(const Tensor& x);
  void assign(const Grid& values);

  LsqOptions options_;
  std::shared_ptr<Working> working_;
  bool calibrating_ = false;
  bool calibration_begins_ = false;
};

/// Learned steps for any format, granularity and offset.
QuanterFactory lsq(const Spec& spec, const LsqOptions& options = {});
/// LSQ+ for activations, with one step for the tensor.
QuanterFactory lsq_plus_act(const LsqPlusActOptions& options = {});
/// LSQ+ for weights.
QuanterFactory lsq_plus_weight(const LsqPlusWeightOptions& options = {});

}  // namespace stepgrad::quant
