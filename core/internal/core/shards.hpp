#pragma once

#include <stepgrad/core/distributed.hpp>
#include <stepgrad/core/state_dict.hpp>

namespace stepgrad::detail {

/// The part of `count` things that a given rank has.
distributed::Share share_of(int64_t count, int rank);

/// This rank's share of `x` along an axis, marked as a Shard if there are other ranks.
Tensor shard_of(const Tensor& x, int axis);

/// The whole that the ranks' Shards make; collective.
Tensor whole_of(const Tensor& part);

/// The state with each Shard replaced by its whole; collective if there is one.
StateDict gathered(StateDict state);

/// The part of `source` that `target` stands for, if that is a Shard of it; else `source`.
Tensor part_for(const Tensor& source, const Tensor& target);

}  // namespace stepgrad::detail
