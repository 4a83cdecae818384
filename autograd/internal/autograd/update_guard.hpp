#pragma once

#include <memory>
#include <vector>

#include "core/tensor_impl.hpp"

namespace stepgrad::detail {

/// Holds an optimizer's update of some parameters to what the data behind their gradients allows.
/// It hangs on one of them, and gathers its evidence during backward.
class UpdateGuard {
 public:
  virtual ~UpdateGuard() = default;

  /// An optimizer calls these around a step that moves that parameter.
  virtual void before_update() = 0;
  virtual void after_update() = 0;

  /// The evidence as two vectors. Ranks combine the first by its mean and the second by its
  /// maximum.
  Tensor counts;
  Tensor peaks;
  /// Whether they have done so since the last update. Copies of a parameter must stay alike, so a
  /// guard on one of several ranks acts only then, or if all ranks see the same batches.
  bool combined = false;
  bool same_batches = false;
};

/// The guards that hang on these parameters.
inline std::vector<std::shared_ptr<UpdateGuard>> guards_of(const Tensors& parameters) {
  std::vector<std::shared_ptr<UpdateGuard>> guards;
  for (const Tensor& parameter : parameters) {
    if (auto guard = impl(parameter).update_guard.lock()) guards.push_back(std::move(guard));
  }
  return guards;
}

}  // namespace stepgrad::detail
