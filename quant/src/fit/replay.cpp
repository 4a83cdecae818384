#include "fit/replay.hpp"

#include <stepgrad/autograd/quantize.hpp>

namespace stepgrad::quant {

using namespace detail;

void Variant::replace(const Tensor& state, Tensor values) {
  replacements_[&impl(state)] = {state, std::move(values)};
}

Tensor Variant::values_of(const Tensor& state) const {
  const auto found = replacements_.find(&impl(state));
  return found != replacements_.end() ? found->second.values : state;
}

void Variant::commit() const {
  for (const auto& entry : replacements_) entry.second.state.copy_from(entry.second.values);
}

Replay::Replay(const Recording& recording, const Variant& variant)
    : recording_(&recording), variant_(&variant), made_(recording.values.size()) {}

Replay Replay::as(const Variant& variant) const {
  Replay copy = *this;
  copy.variant_ = &variant;
  return copy;
}

void Replay::run_to(int call) {
  if (next_ < call) result_of(call - 1);
}

Tensor Replay::result_of(int call) {
  Tensor result;
  for (; next_ <= call; ++next_) {
    const Recording::Call& due = recording_->calls[next_];
    Tensors operands;
    for (const int input : due.inputs)
      operands.push_back(input == kAbsent ? Tensor() : (*this)[input]);
    const PathScope scope(due.path);
    if (due.op) {
      result = detail::apply(due.op, operands);
    } else {
      const auto grid = variant_->grids.find(due.quanter);
      result =
          grid == variant_->grids.end() ? operands[0] : fake_quantize(operands[0], grid->second);
    }
    made_[due.output] = result;
    const auto forget_if_done = [&](int id) {
      const Recording::Value& value = recording_->values[id];
      if (!value.is_output && (value.readers.empty() || value.readers.back() == next_))
        made_[id] = {};
    };
    forget_if_done(due.output);
    for (const int input : due.inputs) {
      if (input != kAbsent) forget_if_done(input);
    }
  }
  return result;
}

Tensor Replay::operator[](int value) const {
  const Recording::Value& known = recording_->values[value];
  if (known.state.defined()) return variant_->values_of(known.state);
  return known.given.defined() ? known.given : made_[value];
}

std::vector<Replay> replays_of(const std::vector<Recording>& recordings, const Variant& variant) {
  std::vector<Replay> replays;
  replays.reserve(recordings.size());
  for (const Recording& recording : recordings) replays.emplace_back(recording, variant);
  return replays;
}

}  // namespace stepgrad::quant
