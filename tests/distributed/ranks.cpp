#include "distributed/ranks.hpp"

namespace stepgrad::testing {
namespace {

// doctest owns main.
[[maybe_unused]] const bool in_job = (distributed::init(), true);

constexpr double kTolerance = 1e-5;
// A mean or a gradient may be what is left of terms that cancel, in another order on each rank.
constexpr double kSizeOfTerms = 0.01;

Verdict each_matches(const StateDict& actual, const StateDict& single, double for_quanters) {
  const StateDict all = joined(actual, single);
  if (all.tensors.size() != single.tensors.size()) return {"the numbers of tensors differ"};
  for (const auto& [name, values] : single.tensors) {
    const double tolerance = name.find("quanter.") == std::string::npos ? kTolerance : for_quanters;
    if (const Verdict same = close(all.at(name), values, tolerance, kSizeOfTerms); !same)
      return {name + ": " + same.fault};
  }
  return {};
}

}  // namespace

Tensor own(const Tensor& x, int axis) {
  const auto [begin, end] = distributed::share_of(x.size(axis));
  return slice(x, axis, begin, end);
}

Tensor leaf(const Tensor& x) { return clone(detach(x)).set_requires_grad(); }

StateDict gradients(const nn::Layer& layer) {
  StateDict state;
  for (const auto& [name, values] : layer.named_parameters()) {
    if (values.grad().defined()) state.tensors[name] = values.grad();
  }
  return state;
}

StateDict joined(StateDict state, const StateDict& whole) {
  for (auto& [name, values] : state.tensors) {
    for (int axis = 0; axis < values.rank(); ++axis) {
      if (values.size(axis) < whole.at(name).size(axis))
        values = distributed::all_gather(values, axis);
    }
  }
  return state;
}

Verdict matches(const Tensor& actual, const Tensor& single) {
  return close(actual, single, kTolerance, kSizeOfTerms);
}

Verdict matches(const StateDict& actual, const StateDict& single) {
  return each_matches(actual, single, kTolerance);
}

Verdict same_gradients(const nn::Layer& actual, const nn::Layer& single) {
  return each_matches(gradients(actual), gradients(single), 10 * kTolerance);
}

Verdict same_on_all_ranks(const StateDict& state) {
  StateDict first = state;
  for (auto& entry : first.tensors) entry.second = distributed::broadcast(entry.second);
  return identical(state, first);
}

SharedFile::SharedFile() {
  const std::string name = (scratch_ / "file.safetensors").string();
  const Tensor letters = tensor(std::vector<uint8_t>(name.begin(), name.end()));
  const auto first = distributed::broadcast(letters).to_vector<uint8_t>();
  path = std::string(first.begin(), first.end());
}

}  // namespace stepgrad::testing
