#include "fit/weight_uses.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "passes/places.hpp"

namespace stepgrad::quant {

using namespace detail;

namespace {

// Whether two products see a weight as the same matrices.
bool have_same_rows(const ProductSizes& a, const ProductSizes& b) {
  return a.transposed == b.transposed && a.geometry.groups == b.geometry.groups &&
         a.geometry.weight_shape() == b.geometry.weight_shape();
}

Shift shift_of(const Recording& recording, const WeightUse& use) {
  if (const Tensor bias = recording.state(use.call, Recording::kBias); bias.defined())
    return {bias, 1};
  if (use.sizes.channel_axis != 1) return {};
  int reader = recording.only_reader(recording.calls[use.call].output);
  while (reader != kAbsent && recording.traits(reader).only_reshapes) {
    const int output = recording.calls[reader].output;
    const Shape& shape = recording.values[output].type.shape();
    if (shape.size() < 2 || shape[0] != use.sizes.output[0] || shape[1] != use.sizes.channels())
      return {};
    reader = recording.only_reader(output);
  }
  if (reader == kAbsent) return {};
  const Traits traits = recording.traits(reader);
  if (traits.stage != Stage::Norm || traits.mixes_samples) return {};
  return {recording.state(reader, Recording::kRunningMean), -1};
}

// Adds the products that read a quantized value as their weight, and says whether nothing else
// does.
bool add_uses(const Recording& recording, int value, std::vector<WeightUse>& uses) {
  bool only_products = !recording.values[value].is_output;
  for (const int reader : recording.values[value].readers) {
    const Recording::Call& call = recording.calls[reader];
    if (recording.is_product(reader) && call.inputs[Recording::kWeight] == value &&
        call.inputs[0] != value) {
      uses.push_back({reader, recording.sizes(reader)});
    } else if (!recording.traits(reader).only_reshapes || !add_uses(recording, call.output, uses)) {
      only_products = false;
    }
  }
  return only_products;
}

class Finder {
 public:
  explicit Finder(nn::Layer& model) {
    for (const Place& place : places_of(model)) {
      auto* quanter = place.holds<Quanter>();
      if (!place.weight.defined() || quanter == nullptr || !quanter->enabled()) continue;
      const auto [known, is_new] = index_.try_emplace(&impl(place.weight), weights_.size());
      if (is_new) weights_.push_back({place.weight, quanter});
      weights_[known->second].layers.push_back(place.owner_path);
    }
  }

  void read(const Recording& recording) {
    for (QuantizedWeight& weight : weights_) {
      weight.uses.emplace_back();
      weight.pause.push_back(recording.size());
    }
    for (const Recording::Value& value : recording.values) {
      if (!value.state.defined()) continue;
      reads_[&impl(value.state)] += std::ssize(value.readers) + (value.is_output ? 1 : 0);
      const auto known = index_.find(&impl(value.state));
      if (known == index_.end()) continue;
      if (seen_.insert(known->second).second) order_.push_back(known->second);
      read_weight(recording, value, weights_[known->second]);
    }
  }

  std::vector<QuantizedWeight> result() && {
    for (size_t index = 0; index < weights_.size(); ++index) {
      if (!seen_.contains(index)) order_.push_back(index);
    }
    std::vector<QuantizedWeight> list;
    list.reserve(order_.size());
    for (const size_t index : order_) settle(list.emplace_back(std::move(weights_[index])));
    for (size_t later = list.size(); later-- > 1;) {
      std::vector<int>& pause = list[later - 1].pause;
      std::ranges::transform(pause, list[later].pause, pause.begin(), std::ranges::min);
    }
    return list;
  }

 private:
  static void read_weight(const Recording& recording, const Recording::Value& value,
                          QuantizedWeight& weight) {
    std::vector<WeightUse>& uses = weight.uses.back();
    for (const int reader : value.readers) {
      const Recording::Call& call = recording.calls[reader];
      weight.pause.back() = std::min(weight.pause.back(), reader);
      if (call.quanter != weight.quanter || !add_uses(recording, call.output, uses))
        weight.can_be_fitted = false;
    }
    std::ranges::sort(uses, {}, &WeightUse::call);
    for (WeightUse& use : uses) {
      const Shift shift = shift_of(recording, use);
      if (!shift.state.defined()) continue;
      const auto is_same = [&](const Shift& other) { return shift.state.is(other.state); };
      use.shift = std::ranges::find_if(weight.shifts, is_same) - weight.shifts.begin();
      if (use.shift == weight.shifts.size()) weight.shifts.push_back(shift);
    }
  }

  // A shift may move only if nothing else reads it.
  void settle(QuantizedWeight& weight) {
    std::vector<WeightUse*> all;
    std::vector<int64_t> own_reads(weight.shifts.size());
    for (std::vector<WeightUse>& uses : weight.uses) {
      for (WeightUse& use : uses) ++own_reads[all.emplace_back(&use)->shift];
    }
    weight.can_be_fitted = weight.can_be_fitted && !all.empty();
    for (WeightUse* use : all) {
      if (!have_same_rows(use->sizes, all[0]->sizes)) weight.can_be_fitted = false;
      const Tensor& state = weight.shifts[use->shift].state;
      if (state.defined() && reads_[&impl(state)] != own_reads[use->shift]) use->shift = 0;
    }
  }

  std::vector<QuantizedWeight> weights_;
  std::map<const TensorImpl*, size_t> index_;
  std::map<const TensorImpl*, int64_t> reads_;  // Of all the model's tensors.
  std::set<size_t> seen_;
  std::vector<size_t> order_;
};

}  // namespace

std::vector<QuantizedWeight> quantized_weights(nn::Layer& model,
                                               const std::vector<Recording>& recordings) {
  Finder finder(model);
  for (const Recording& recording : recordings) finder.read(recording);
  return std::move(finder).result();
}

bool quantizes_a_weight(const Recording::Call& call) {
  return call.quanter != nullptr && call.quanter->site().weight_shape;
}

}  // namespace stepgrad::quant
