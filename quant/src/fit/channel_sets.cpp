#include "fit/channel_sets.hpp"

#include <algorithm>
#include <map>
#include <numeric>

namespace stepgrad::quant {

using namespace detail;

namespace {

// Joins the values that must scale alike, and notes those that must not scale at all.
class SetFinder {
 public:
  explicit SetFinder(const Recording& recording)
      : all_(recording), parent_(recording.values.size()), fixed_(parent_.size()) {
    std::iota(parent_.begin(), parent_.end(), 0);
    for (int call = 0; call < all_.size(); ++call) classify(call);
  }

  std::vector<ChannelSet> sets() {
    std::vector<bool> fixed(parent_.size());
    for (int id = 0; id < std::ssize(parent_); ++id) {
      const Recording::Value& value = all_.values[id];
      if (fixed_[id] || value.is_output || value.given.defined()) fixed[root(id)] = true;
    }
    std::map<int, ChannelSet> by_root;
    for (const int call : makers_) by_root[root(all_.calls[call].output)].makers.push_back(call);
    for (const int call : readers_)
      by_root[root(all_.calls[call].inputs[0])].readers.push_back(call);
    for (const ChannelSet::Clamp& clamp : clamps_)
      by_root[root(clamp.input)].clamps.push_back(clamp);
    for (int id = 0; id < std::ssize(parent_); ++id) {
      const int reader = all_.only_reader(id);
      const bool is_inner = reader != kAbsent && all_.traits(reader).stage == Stage::Clamp;
      if (!is_inner) by_root[root(id)].values.push_back(id);
    }
    std::vector<ChannelSet> list;
    for (auto& [id, set] : by_root) {
      if (!fixed[id] && !set.makers.empty() && !set.readers.empty()) list.push_back(std::move(set));
    }
    return list;
  }

 private:
  int root(int id) {
    while (parent_[id] != id) id = parent_[id] = parent_[parent_[id]];
    return id;
  }
  const Shape& shape(int id) const { return all_.values[id].type.shape(); }

  // Whether an operand is absent, or a tensor of the model that nothing else reads.
  bool is_own(int id) const {
    return id == kAbsent || (all_.values[id].state.defined() && all_.only_reader(id) != kAbsent);
  }

  void classify(int index) {
    const Recording::Call& call = all_.calls[index];
    const std::vector<int>& in = call.inputs;
    const Traits traits = all_.traits(index);
    std::vector<int> free;  // The operands and the result that may scale.
    if (all_.is_product(index)) {
      if (all_.sizes(index).channel_axis == 1 && is_own(in[Recording::kWeight]) &&
          is_own(in[Recording::kBias])) {
        makers_.push_back(index);
        readers_.push_back(index);
        free = {in[0], call.output};
      }
    } else if (traits.stage == Stage::Norm) {
      if (in[Recording::kWeight] != kAbsent && is_own(in[Recording::kWeight]) &&
          is_own(in[Recording::kBias])) {
        makers_.push_back(index);
        free = {call.output};
      }
    } else {
      free = passed_on(index, traits);
      for (const int input : free) parent_[root(input)] = root(call.output);
      if (!free.empty()) free.push_back(call.output);
    }
    for (const int id : in) {
      if (id != kAbsent && std::ranges::count(free, id) == 0) fixed_[id] = true;
    }
    if (std::ranges::count(free, call.output) == 0) fixed_[call.output] = true;
  }

  // The operands whose scales are those of the result.
  std::vector<int> passed_on(int index, const Traits& traits) {
    const Recording::Call& call = all_.calls[index];
    const std::vector<int>& in = call.inputs;
    const Shape& result = shape(call.output);
    const auto keeps_channels = [&](int id) {
      return result.size() >= 2 && shape(id).size() >= 2 && shape(id)[0] == result[0] &&
             shape(id)[1] == result[1];
    };
    // A quanter's grid is for the values as they are.
    if (call.quanter != nullptr || in.empty() || in[0] == kAbsent) return {};
    const std::string_view op = call.op->name();
    if (op == "add" || op == "subtract") {
      const auto fits = [&](int id) {
        return keeps_channels(id) && shape(id).size() == result.size();
      };
      return std::ranges::all_of(in, fits) ? in : std::vector<int>();
    }
    // A gate is the smaller factor.
    if (op == "multiply" && shape(in[0]) != shape(in[1])) {
      const int gated = shape(in[0]) == result ? in[0] : in[1];
      return shape(gated) == result && keeps_channels(gated) ? std::vector{gated}
                                                             : std::vector<int>();
    }
    if (!keeps_channels(in[0])) return {};
    if (traits.stage == Stage::Clamp) {
      Epilogue bounds;
      call.op->join(bounds, {});
      if (bounds.low > 0 || bounds.high < 0) return {};
      clamps_.push_back({in[0], bounds.low, bounds.high});
      return {in[0]};
    }
    return traits.only_reshapes || works_within_channels(index, traits) ? std::vector{in[0]}
                                                                        : std::vector<int>();
  }

  bool works_within_channels(int index, const Traits& traits) const {
    const Op& op = *all_.calls[index].op;
    if (op.name().ends_with("pool2d")) return true;
    const Attributes attributes = fields_of(op).attributes;
    const auto rank = std::ssize(shape(all_.calls[index].inputs[0]));
    if (op.name() == "pad")
      return traits.moves_codes &&
             std::ssize(std::get<Shape>(attributes.at("amounts"))) <= 2 * (rank - 2);
    if (op.name() != "mean") return false;
    const Shape& axes = std::get<Shape>(attributes.at("axes"));
    return !axes.empty() &&
           std::ranges::all_of(axes, [&](int64_t axis) { return (axis + rank) % rank > 1; });
  }

  const Recording& all_;
  std::vector<int> parent_;
  std::vector<bool> fixed_;
  std::vector<int> makers_;
  std::vector<int> readers_;
  std::vector<ChannelSet::Clamp> clamps_;
};

}  // namespace

std::vector<ChannelSet> channel_sets(const Recording& recording) {
  return SetFinder(recording).sets();
}

}  // namespace stepgrad::quant
