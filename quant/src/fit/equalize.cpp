// With r the range of a channel, w the size of the weights that read it and s the strength, its
// factor is w^(1 - s) / r^s. A depthwise layer's steps follow any factor, so before one it is just
// the inverse of r. Small differences are damped, and no channel is stretched so far that samples
// still to come are likely to be clipped.
#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>

#include <stepgrad/autograd/math.hpp>
#include <stepgrad/autograd/shape.hpp>
#include <stepgrad/quant/fit.hpp>

#include "fit/channel_sets.hpp"
#include "fit/commit.hpp"
#include "fit/matrices.hpp"
#include "fit/replay.hpp"
#include "passes/places.hpp"
#include "quanters/ranges.hpp"

namespace stepgrad::quant {

using namespace detail;

namespace {

constexpr std::string_view kEqualize = "equalize";
constexpr RecordingLimit kEqualizeLimit{.bytes = int64_t{1} << 29};
// The least size that a channel is taken to have, beside the largest.
constexpr double kLeastShare = 1e-6;
// A channel that a ReLU has nearly silenced on these samples may speak on others, so its range is
// taken to be at least this share of the spread before the ReLU.
constexpr double kShareOfSpread = 0.25;
// A further share of a channel's range that is kept free before a clamp's bound.
constexpr double kHeadroom = 0.25;
// Ranges that differ by up to this factor do so partly by chance, so only the share s is evened
// out.
constexpr double kChanceFactor = 4;

// By the call that makes a value: the extremes of each of its channels.
using Ranges = std::map<int, Range>;

Ranges channel_ranges(const std::vector<Recording>& recordings,
                      const std::vector<ChannelSet>& sets) {
  const Recording& first = recordings[0];
  Ranges ranges;
  for (const ChannelSet& set : sets) {
    for (const int value : set.values) ranges[first.values[value].maker] = {};
    for (const ChannelSet::Clamp& clamp : set.clamps) ranges[first.values[clamp.input].maker] = {};
  }
  const Variant unchanged;
  for (const Recording& recording : recordings) {
    if (recording.size() != first.size())
      fail(kEqualize, "the model ran other ops for some batches; `run` must call the whole model");
    Replay replay(recording, unchanged);
    for (auto& [call, range] : ranges) {
      const Tensor x = replay.result_of(call);
      std::vector<int> others(x.rank() - 1);
      std::iota(others.begin() + 1, others.end(), 2);
      range = united(range, {min(x, others), max(x, others)});
      if (std::isfinite(sum(range.max - range.min).item())) continue;
      const PathScope scope(recording.calls[call].path);
      fail_diverged(kEqualize, "the result holds NaN or infinity");
    }
  }
  return ranges;
}

Tensor beside_largest(const Tensor& sizes) {
  return maximum(sizes / maximum(max(sizes), kLeastStep), kLeastShare);
}

float median(const Tensor& x) {
  std::vector<float> values = x.to_vector();
  const auto middle = values.begin() + std::ssize(values) / 2;
  std::ranges::nth_element(values, middle);
  return *middle;
}

class Scaler {
 public:
  Scaler(const std::vector<Recording>& recordings, Ranges ranges, double strength)
      : recordings_(recordings),
        all_(recordings[0]),
        ranges_(std::move(ranges)),
        strength_(strength) {}

  void scale(const ChannelSet& set) {
    const Tensor factors = with_room(set, within_clamps(set, wanted_factors(set)));
    const auto groups = [&](int call) { return all_.sizes(call).geometry.groups; };
    for (const int call : set.makers) {
      if (all_.is_product(call)) {
        scale_weight(call, reshape(factors, {groups(call), -1, 1, 1}));
      } else {
        scale_vector(call, Recording::kWeight, factors);
      }
      scale_vector(call, Recording::kBias, factors);
    }
    for (const int call : set.readers)
      scale_weight(call, reshape(1 / factors, {groups(call), 1, 1, -1}));
  }

  void commit() const { scaled_.commit(); }

 private:
  const Range& range_of(int value) const { return ranges_.at(all_.values[value].maker); }

  // How far other samples may go beyond each channel's range. The first term follows the extremes
  // of so many normal values. The second is for so few samples that the spread itself is unknown.
  Tensor slack_of(int value) const {
    const Range& seen = range_of(value);
    double samples = 0;
    double draws = 0;  // The values of one channel.
    for (const Recording& recording : recordings_) {
      const ValueType& type = recording.values[value].type;
      samples += static_cast<double>(type.shape()[0]);
      draws += static_cast<double>(type.numel()) / static_cast<double>(type.shape()[1]);
    }
    return (seen.max - seen.min) * (3 / std::pow(draws, 0.4)) +
           max(magnitudes(seen)) * (16 / std::pow(samples, 3));
  }

  // The value from before the clamp that makes this one, if one does; else this one.
  int unclamped(const ChannelSet& set, int value) const {
    for (const ChannelSet::Clamp& clamp : set.clamps) {
      if (all_.only_reader(clamp.input) == all_.values[value].maker) return clamp.input;
    }
    return value;
  }

  // Each value's widest channel sets its grid, and the others must stay within that.
  Tensor with_room(const ChannelSet& set, Tensor factors) const {
    for (const int value : set.values) {
      const Tensor seen = magnitudes(range_of(value));
      const int64_t widest = argmax(seen).item<int64_t>();
      const Tensor top = slice(seen, 0, widest, widest + 1);
      if (top.item() == 0) continue;
      const Tensor likely = minimum(seen + slack_of(unclamped(set, value)), top);
      factors = minimum(factors, slice(factors, 0, widest, widest + 1) * top / likely);
    }
    return factors;
  }

  // A product's weight as [G, O, taps, input channels of a group].
  Tensor weight_by_channel(int call) const {
    const ProductSizes sizes = all_.sizes(call);
    const Tensor matrices =
        as_matrices(scaled_.values_of(all_.state(call, Recording::kWeight)), sizes);
    const int64_t taps = sizes.geometry.kernel.h * sizes.geometry.kernel.w;
    return reshape(matrices, {matrices.size(0), matrices.size(1), taps, -1});
  }

  // r.
  Tensor channel_sizes(const ChannelSet& set) const {
    Tensor sizes = zeros({});
    for (const int value : set.values) {
      Tensor reach = magnitudes(range_of(value));
      if (const int input = unclamped(set, value); input != value) {
        const Range& before = range_of(input);
        reach = maximum(reach, minimum((before.max - before.min) * kShareOfSpread, max(reach)));
      }
      sizes = maximum(sizes, beside_largest(reach));
    }
    return sizes;
  }

  // w, from each weight's share of the largest in its row; undefined if all readers are depthwise.
  Tensor weight_sizes(const ChannelSet& set) const {
    Tensor sizes;
    for (const int call : set.readers) {
      const Tensor weight = abs(weight_by_channel(call));
      if (weight.size(3) == 1) continue;
      const Tensor shares = weight / maximum(max(weight, {2, 3}, {.keepdim = true}), kLeastStep);
      const Tensor own = beside_largest(reshape(sqrt(mean(shares * shares, {1, 2})), {-1}));
      sizes = sizes.defined() ? maximum(sizes, own) : own;
    }
    return sizes;
  }

  // They leave the range of all channels together as it is.
  Tensor wanted_factors(const ChannelSet& set) const {
    const Tensor reach = channel_sizes(set);
    const Tensor weights = weight_sizes(set);
    Tensor logs =
        weights.defined() ? (1 - strength_) * log(weights) - strength_ * log(reach) : -log(reach);
    logs = logs - median(logs);
    const auto by_chance = static_cast<float>(std::log(kChanceFactor));
    const Tensor factors = exp(logs - (1 - strength_) * clamp(logs, -by_chance, by_chance));
    return factors / max(factors * reach);
  }

  // A channel that may reach a bound other than 0 stays as it is, and no other is brought there.
  Tensor within_clamps(const ChannelSet& set, Tensor factors) const {
    Tensor most = full(factors.shape(), INFINITY);
    for (const ChannelSet::Clamp& clamp : set.clamps) {
      const Range& seen = range_of(clamp.input);
      const Tensor more = (seen.max - seen.min) * kHeadroom + slack_of(clamp.input);
      if (clamp.high > 0) most = minimum(most, clamp.high / maximum(seen.max + more, kLeastStep));
      if (clamp.low < 0) most = minimum(most, clamp.low / minimum(seen.min - more, -kLeastStep));
    }
    const Tensor stays = cast(most < 1, DType::Float32);
    // Beside such a channel the others only grow, so that `with_room` leaves it alone too.
    if (sum(stays).item() > 0)
      factors = maximum(factors / exp(sum(log(factors) * stays) / sum(stays)), 1);
    return where(most < 1, 1, minimum(factors, most));
  }

  void scale_vector(int call, int operand, const Tensor& factors) {
    const Tensor vector = all_.state(call, operand);
    if (vector.defined()) scaled_.replace(vector, scaled_.values_of(vector) * factors);
  }

  void scale_weight(int call, const Tensor& factors) {
    const Tensor weight = all_.state(call, Recording::kWeight);
    scaled_.replace(weight,
                    as_weight(weight_by_channel(call) * factors, all_.sizes(call), weight.shape()));
  }

  const std::vector<Recording>& recordings_;
  const Recording& all_;
  Ranges ranges_;
  double strength_;
  Variant scaled_;
};

}  // namespace

void equalize(GraphLayer& model, const std::function<void()>& run, const EqualizeOptions& options) {
  if (!(options.strength >= 0 && options.strength <= 1))
    fail(kEqualize, "the strength must be from 0 to 1, not {}", options.strength);
  if (!places_of(model).empty())
    fail(kEqualize, "the model is prepared already; equalize it before");
  change_whole(model, [&] {
    const std::vector<Recording> recordings = record(kEqualize, model, run, kEqualizeLimit);
    const std::vector<ChannelSet> sets = channel_sets(recordings[0]);
    Scaler scaler(recordings, channel_ranges(recordings, sets), options.strength);
    for (const ChannelSet& set : sets) scaler.scale(set);
    scaler.commit();
  });
}

}  // namespace stepgrad::quant
