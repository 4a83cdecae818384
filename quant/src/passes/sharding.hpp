#pragma once

#include <optional>

#include <stepgrad/core/distributed.hpp>
#include <stepgrad/quant/quanter.hpp>

#include "core/tensor_impl.hpp"
#include "passes/edit.hpp"

// Quanters of values that are divided among ranks. Their steps are divided too, or span the ranks.
namespace stepgrad::quant {

/// Which part of all the steps this rank has; absent if it has them all.
std::optional<detail::Shard> shard_of_steps(const Quanter& quanter);

/// Marks a quanter's state, or that of its fixed form, so that files hold it whole.
void mark_steps(const Quanter& quanter, const nn::Layer& holder);

/// While one lives, a model's divided tensors are whole, and this rank acts as the only one.
class GatheredShards {
 public:
  /// Collective if the model has such tensors.
  explicit GatheredShards(nn::Layer& model);

 private:
  Edit temporary_;
  std::optional<distributed::Alone> alone_;
};

}  // namespace stepgrad::quant
