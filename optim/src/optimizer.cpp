#include <algorithm>
#include <set>
#include <utility>

#include <stepgrad/autograd/update_rule.hpp>
#include <stepgrad/optim/optimizers.hpp>

#include "autograd/timed.hpp"
#include "autograd/update_guard.hpp"
#include "core/kernels/layout.hpp"
#include "ranges.hpp"

namespace stepgrad::optim {

using namespace detail;

namespace {

constexpr std::string_view kWho = "optimizer";

// Neither 0 nor infinity, which no later factor could leave.
float scaled(float value, float factor) {
  using Limits = std::numeric_limits<float>;
  return std::copysign(std::clamp(std::abs(value) * factor, Limits::min(), Limits::max()), value);
}

// `change` is minus the usual update.
void apply_rule(const UpdateRule& rule, const Tensor& parameter, const Tensor& change) {
  const Tensor units =
      rule.unit.defined() ? kernels::to_order(rule.unit, order_of(parameter)) : Tensor();
  const float* unit = data(units);
  const float* by = data(change);
  float* value = mutable_data(parameter);
  for (int64_t i = 0, count = parameter.numel(); i < count; ++i) {
    const float move = rule.gain * by[i];
    const float moved = rule.multiplicative ? scaled(value[i], std::exp(move))
                                            : value[i] + move * (unit ? unit[i] : 1);
    value[i] = std::clamp(moved, rule.lowest, rule.highest);
  }
}

bool has_gradient(const Tensor& parameter) {
  return parameter.requires_grad() && parameter.grad().defined();
}

Tensor zeros_like(const Tensor& x) {
  return kernels::broadcast_to(zeros({}), x.shape(), order_of(x));
}

}  // namespace

size_t Optimizer::checked(size_t group) const {
  if (group >= group_count()) fail(kWho, "there is no group {} among {}", group, group_count());
  return group;
}

void Optimizer::set_lr(double lr, size_t group) {
  expect_below(kWho, "the learning rate", lr);
  groups_[checked(group)].lr = lr;
}

void Optimizer::set_momentum(double momentum, size_t group) {
  expect_below(kWho, "the momentum", momentum, 1);
  groups_[checked(group)].momentum = momentum;
}

void Optimizer::add_parameters(const Tensors& parameters, double lr, double momentum) {
  expect_below(kWho, "the learning rate", lr);
  expect_below(kWho, "the momentum", momentum, 1);
  if (parameters.empty()) fail(kWho, "the list of parameters is empty");
  std::set<const TensorImpl*> seen;
  for (const Entry& entry : entries_) seen.insert(&impl(entry.parameter));
  std::vector<Entry> entries = entries_;
  for (const Tensor& parameter : parameters) {
    if (!seen.insert(&impl(parameter)).second || impl(parameter).node) {
      fail(kWho, "a parameter of shape {} is given twice or is the result of an op",
           to_string(parameter.shape()));
    }
    if (parameter.dtype() != DType::Float32) {
      fail(kWho, "a parameter of shape {} holds {}; only float32 can be trained",
           to_string(parameter.shape()), to_string(parameter.dtype()));
    }
    Tensors moments(moment_names_.size());
    for (Tensor& moment : moments) {
      moment = zeros_like(parameter);
      impl(moment).shard = impl(parameter).shard;
    }
    entries.push_back({parameter, moments, group_count(), impl(parameter).generation, 0});
  }
  groups_.push_back({lr, momentum});
  entries_ = std::move(entries);
}

void Optimizer::zero_grad() {
  for (const Entry& entry : entries_) entry.parameter.set_grad({});
}

void Optimizer::step() {
  const Timed timed("optimizer step");
  for (const Entry& entry : entries_) {
    if (impl(entry.parameter).generation != entry.generation) {
      fail(kWho,
           "the model was prepared or converted after this optimizer was made, so it lacks "
           "the new parameters; make the optimizer after prepare");
    }
  }
  Tensors moving;
  for (const Entry& entry : entries_) {
    if (has_gradient(entry.parameter) && lr(entry.group) > 0) moving.push_back(entry.parameter);
  }
  const auto guards = guards_of(moving);
  for (const auto& guard : guards) guard->before_update();
  for (Entry& entry : entries_) {
    const Tensor& parameter = entry.parameter;
    if (!has_gradient(parameter)) continue;
    const UpdateRule* rule = impl(parameter).update_rule.get();
    // The update of a parameter with a rule is taken from zero, and the rule then applies it.
    const Tensor value = rule ? zeros_like(parameter) : parameter;
    update({value, kernels::to_order(parameter.grad(), order_of(parameter)), entry.moments,
            entry.group, ++entry.steps, rule == nullptr});
    if (rule) apply_rule(*rule, parameter, value);
  }
  for (const auto& guard : guards) guard->after_update();
}

StateDict Optimizer::state_dict() const {
  StateDict state;
  std::vector<int64_t> steps;
  for (const Entry& entry : entries_) {
    for (size_t i = 0; i < moment_names_.size(); ++i) {
      state.tensors[fmt::format("{}.{}", steps.size(), moment_names_[i])] = entry.moments[i];
    }
    steps.push_back(entry.steps);
  }
  std::vector<double> rates;
  for (const Group& group : groups_) rates.insert(rates.end(), {group.lr, group.momentum});
  state.tensors["steps"] = tensor(steps);
  state.tensors["rates"] = tensor(rates, {std::ssize(groups_), 2});
  return state;
}

void Optimizer::load_state_dict(const StateDict& state) {
  // Loading into copies first lets the numbers be checked before anything changes.
  const StateDict draft = state_dict().clone();
  copy_state(state, draft);
  const auto steps = draft.at("steps").read<int64_t>();
  const auto rates = draft.at("rates").read<double>();
  for (const int64_t count : steps)
    expect_below(kWho, "a step count", static_cast<double>(count), 1e18);
  for (size_t i = 0; i < groups_.size(); ++i) {
    expect_below(kWho, "a rate or momentum", rates[2 * i]);
    expect_below(kWho, "a rate or momentum", rates[2 * i + 1], 1);
  }
  copy_state(draft, state_dict());
  for (size_t i = 0; i < entries_.size(); ++i) entries_[i].steps = steps[i];
  for (size_t i = 0; i < groups_.size(); ++i) groups_[i] = {rates[2 * i], rates[2 * i + 1]};
}

}  // namespace stepgrad::optim
