#include <stepgrad/optim/schedules.hpp>

#include <algorithm>
#include <numbers>

#include "ranges.hpp"

namespace stepgrad::optim {
namespace {

void expect_steps(std::string_view who, std::string_view name, int64_t steps) {
  if (steps < 1) detail::fail(who, "{} is {}, and must be positive", name, steps);
}

// How far `steps` is from `begin` to `end`, within 0 and 1.
double progress(int64_t steps, double begin, double end) {
  const auto at = static_cast<double>(steps);
  return at >= end ? 1 : std::max((at - begin) / (end - begin), 0.0);
}

double half_cosine(double from, double to, double share) {
  return to + (from - to) / 2 * (1 + std::cos(std::numbers::pi * share));
}

double warmed(const WarmupOptions& options, int64_t steps) {
  return std::lerp(options.start_factor, 1.0,
                   progress(steps, 0, static_cast<double>(options.steps)));
}

double cycled(const OneCycleOptions& options, int64_t steps, double start, double peak,
              double end) {
  const auto total = static_cast<double>(options.total_steps);
  const double turn = options.pct_start * total - 1;
  return static_cast<double>(steps) <= turn
             ? half_cosine(start, peak, progress(steps, 0, turn))
             : half_cosine(peak, end, progress(steps, turn, total - 1));
}

}  // namespace

Schedule::Schedule(Optimizer& optimizer, Rate rate, Momentum momentum)
    : optimizer_(&optimizer), rate_(std::move(rate)), momentum_(std::move(momentum)) {
  set(0, {});
}

void Schedule::set(int64_t steps, std::vector<double> initial) {
  // A group that is added later joins at the rate that it came with.
  while (initial.size() < optimizer_->group_count())
    initial.push_back(optimizer_->lr(initial.size()));
  for (size_t group = 0; group < initial.size(); ++group) {
    optimizer_->set_lr(rate_(initial[group], steps), group);
    if (momentum_) optimizer_->set_momentum(momentum_(steps), group);
  }
  steps_ = steps;
  initial_ = std::move(initial);
}

void Schedule::step() { set(steps_ + 1, initial_); }

StateDict Schedule::state_dict() const {
  return {{{"steps", tensor<int64_t>({steps_}, {})}, {"initial_lr", tensor(initial_)}}};
}

void Schedule::load_state_dict(const StateDict& state) {
  const StateDict own = state_dict();
  copy_state(state, own);
  const auto steps = own.at("steps").item<int64_t>();
  const auto initial = own.at("initial_lr").to_vector<double>();
  expect_below("Schedule", "the step count", static_cast<double>(steps), 1e18);
  for (const double rate : initial) expect_below("Schedule", "a learning rate", rate);
  set(steps, initial);
}

Schedule step_decay(Optimizer& optimizer, const StepDecayOptions& options) {
  expect_steps("step_decay", "step_size", options.step_size);
  expect_below("step_decay", "gamma", options.gamma);
  return {optimizer, [=](double initial, int64_t steps) {
            const int64_t drops = steps / options.step_size;
            return initial * std::pow(options.gamma, drops);
          }};
}

Schedule warmup(Optimizer& optimizer, const WarmupOptions& options) {
  expect_steps("warmup", "steps", options.steps);
  return {optimizer,
          [=](double initial, int64_t steps) { return initial * warmed(options, steps); }};
}

Schedule cosine(Optimizer& optimizer, const CosineOptions& options) {
  expect_steps("cosine", "total_steps less the warm-up's",
               options.total_steps - options.warmup.steps);
  expect_below("cosine", "min_lr", options.min_lr);
  return {optimizer, [=](double initial, int64_t steps) {
            const double share = progress(steps, static_cast<double>(options.warmup.steps),
                                          static_cast<double>(options.total_steps));
            return half_cosine(initial, options.min_lr, share) * warmed(options.warmup, steps);
          }};
}

Schedule one_cycle(Optimizer& optimizer, const OneCycleOptions& options) {
  expect_steps("one_cycle", "total_steps", options.total_steps);
  expect_below("one_cycle", "pct_start", options.pct_start, 1);
  const auto rate = [=](double initial, int64_t steps) {
    const double peak = options.max_lr.value_or(initial);
    const double start = peak / options.div_factor;
    return cycled(options, steps, start, peak, start / options.final_div_factor);
  };
  if (!options.cycle_momentum) return {optimizer, rate};
  return {optimizer, rate, [=](int64_t steps) {
            return cycled(options, steps, options.max_momentum, options.base_momentum,
                          options.max_momentum);
          }};
}

}  // namespace stepgrad::optim
