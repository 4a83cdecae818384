#pragma once

#include <cstdint>

// The optimizers' arithmetic, one pass over each parameter.
namespace stepgrad::detail::kernels {

/// With g = grad + coupled_decay * value, an update u moves value to value * retain - u.
struct Update {
  int64_t count = 0;
  float* value = nullptr;
  const float* grad = nullptr;
  float rate = 0;
  float coupled_decay = 0;
  float retain = 1;
};

/// velocity = momentum * velocity + g; u = rate * (velocity, or Nesterov's g + momentum *
/// velocity).
struct SgdUpdate : Update {
  float* velocity = nullptr;  ///< Null without momentum.
  float momentum = 0;
  bool nesterov = false;
};

/// u = rate * m / (sqrt(v) * v_correction + epsilon), for running means m of g and v of g * g.
struct AdamUpdate : Update {
  float* m = nullptr;
  float* v = nullptr;
  float m_weight = 0;  ///< 1 - beta1.
  float v_weight = 0;  ///< 1 - beta2.
  float v_correction = 1;
  float epsilon = 0;
};

void update(const SgdUpdate& job);
void update(const AdamUpdate& job);

}  // namespace stepgrad::detail::kernels
