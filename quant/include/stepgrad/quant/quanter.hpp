#pragma once

#include <functional>
#include <memory>
#include <optional>

#include <stepgrad/core/distributed.hpp>
#include <stepgrad/core/grid.hpp>
#include <stepgrad/nn/layer.hpp>

namespace stepgrad::detail {
struct SharedFactory;
}

namespace stepgrad::quant {

/// Where a grid lies: around 0, shifted by a whole code that stands for 0, or by any real number.
enum class Offset : uint8_t { None, ZeroPoint, Real };

/// The kind of grid, whichever way its range is found.
struct Spec {
  Format format = {};
  Granularity granularity = {};
  Offset offset = Offset::None;
};

/// An axis of `whole` indices, of which each rank has its share.
struct Split {
  int axis = 0;
  int64_t whole = 0;
  bool operator==(const Split&) const = default;
};

/// What a layer tells a quanter about the values that it will see.
struct Site {
  std::optional<Shape> weight_shape = std::nullopt;  ///< Absent for an activation.
  int channel_axis = 1;                              ///< For a weight, that of the outputs.
  int64_t channels = 0;                              ///< Of an activation; 0 if unknown.
  int group_axis = 1;                                ///< A weight's axis of inputs.
  bool shared = false;                               ///< Whether other places will use it too.
  std::optional<Split> split = std::nullopt;         ///< If the values are divided among the ranks.
  int min_bits = 0;                                  ///< A spec of fewer bits is widened to these.
  /// With it, an unsigned spec without an offset gets a zero point.
  bool needs_both_signs = false;
};

/// The least and the greatest value for each step.
struct Range {
  Tensor min;
  Tensor max;
};

/// A layer that finds a grid for the values passing through it; derive from it for your own.
class Quanter : public nn::Layer {
 public:
  /// The format, granularity with its axis, and kind of offset.
  const Spec& spec() const { return spec_; }
  /// The values that it is for.
  const Site& site() const { return site_; }
  /// The shape of the grid's tensors.
  const Shape& steps_shape() const { return steps_shape_; }
  /// The present scales, zero points and offsets, which are all that `convert` reads.
  virtual Grid grid() const = 0;

  /// The training batches that it has seen.
  int64_t batches() const { return batches_.item<int64_t>(); }
  /// Whether it has a grid to offer.
  bool calibrated() const { return batches() > 0; }

  /// While frozen it quantizes, but neither data nor gradients move its grid.
  void freeze(bool frozen = true) { set_flag("frozen", frozen); }
  /// Whether it is frozen.
  bool frozen() const { return flag("frozen"); }
  /// While switched off it passes values through, sees nothing, and `convert` drops it.
  void enable(bool enabled = true) { set_flag("enabled", enabled); }
  /// Whether it is switched on.
  bool enabled() const { return flag("enabled"); }

  /// Starts from the range that an earlier quanter in its place covered; the default ignores it.
  virtual void seed(const Range& /*range*/) {}

  std::string describe() const override;

 protected:
  /// Takes any axis that `spec` leaves open from `site`.
  Quanter(const Spec& spec, const Site& site);

  /// Takes in a batch; called only in training mode and unless frozen, before `apply`.
  virtual void observe(const Tensor& x) = 0;
  /// The output; the default quantizes on `grid()` and passes the gradient straight through.
  virtual Tensor apply(const Tensor& x);
  /// Throws unless it has seen data.
  void expect_calibrated() const;
  /// Overwrites the count of batches.
  void set_batches(int64_t count) { batches_.write<int64_t>()[0] = count; }

  /// A statistic for each step, combined over the ranks if they see different values of one step.
  Tensor across_ranks(const Tensor& statistic, distributed::Reduce reduce) const;
  /// The extremes of the values that share each step, on any rank; throws if one is not finite.
  Range extremes(const Tensor& x) const;
  /// The finest grid of this spec that covers a range; its zero points are not yet rounded.
  Grid covering(const Range& range) const;

 private:
  Tensor forward(const Tensor& x) final;

  Spec spec_;
  Site site_;
  Shape steps_shape_;
  Tensor batches_;
};

/// Makes a quanter for each place that `prepare` finds; any function of a Site converts to one.
class QuanterFactory {
 public:
  using Make = std::function<std::shared_ptr<Quanter>(const Site&)>;

  /// Says nothing, so that a rule leaves the choice to others.
  QuanterFactory() = default;
  template <std::invocable<const Site&> F>
  QuanterFactory(F make) : make_(std::move(make)) {}

  /// Whether it says anything.
  explicit operator bool() const { return make_ != nullptr; }
  /// A new quanter, or null for none.
  std::shared_ptr<Quanter> operator()(const Site& site) const {
    return make_ ? make_(site) : nullptr;
  }

 private:
  friend struct detail::SharedFactory;
  friend QuanterFactory shared(QuanterFactory factory);
  Make make_;
  std::shared_ptr<const void> identity_;
};

/// No quanter: the values stay in float.
QuanterFactory none();
/// One quanter for all the places of a model that the result or its copies are given to.
QuanterFactory shared(QuanterFactory factory);

}  // namespace stepgrad::quant
