#pragma once

#include <functional>
#include <optional>

#include <stepgrad/optim/optimizers.hpp>

namespace stepgrad::optim {

/// Sets the rates of an optimizer, which must outlive it, at once and after each `step`.
class Schedule : public Stateful {
 public:
  /// The rate after `steps` steps for a group whose rate was `initial`.
  using Rate = std::function<double(double initial, int64_t steps)>;
  /// The momentum after `steps` steps.
  using Momentum = std::function<double(int64_t steps)>;

  /// Without `momentum`, the optimizer's stays as it is.
  Schedule(Optimizer& optimizer, Rate rate, Momentum momentum = nullptr);

  /// Moves on by one step; call it after the optimizer's.
  void step();
  /// The steps taken.
  int64_t steps() const { return steps_; }

  StateDict state_dict() const override;
  void load_state_dict(const StateDict& state) override;

 private:
  void set(int64_t steps, std::vector<double> initial);

  Optimizer* optimizer_;
  Rate rate_;
  Momentum momentum_;
  std::vector<double> initial_;
  int64_t steps_ = 0;
};

/// The rate is multiplied by `gamma` every `step_size` steps.
struct StepDecayOptions {
  int64_t step_size = 1;
  double gamma = 0.1;
};

/// The rate rises from `start_factor` of its value to all of it, in a line over `steps` steps.
struct WarmupOptions {
  int64_t steps = 0;
  double start_factor = 1.0 / 3;
};

/// After any warm-up, the rate falls to `min_lr` on half a cosine that ends at `total_steps`.
struct CosineOptions {
  int64_t total_steps = 0;
  double min_lr = 0;
  WarmupOptions warmup = {};
};

/// PyTorch's OneCycleLR; the peak is each group's own rate unless `max_lr` is given.
struct OneCycleOptions {
  std::optional<double> max_lr = std::nullopt;
  int64_t total_steps = 0;
  double pct_start = 0.3;
  bool cycle_momentum = true;
  double base_momentum = 0.85;
  double max_momentum = 0.95;
  double div_factor = 25;
  double final_div_factor = 1e4;
};

/// The built-in schedules; each stays at its last rate once its steps are over.
Schedule step_decay(Optimizer& optimizer, const StepDecayOptions& options);
Schedule warmup(Optimizer& optimizer, const WarmupOptions& options);
Schedule cosine(Optimizer& optimizer, const CosineOptions& options);
Schedule one_cycle(Optimizer& optimizer, const OneCycleOptions& options);

}  // namespace stepgrad::optim
