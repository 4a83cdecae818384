#include "passes/sharding.hpp"

#include <algorithm>

#include "core/fail.hpp"
#include "core/parallel.hpp"
#include "core/shards.hpp"

namespace stepgrad::quant {

using namespace detail;

std::optional<Shard> shard_of_steps(const Quanter& quanter) {
  const std::optional<Split>& split = quanter.site().split;
  const Granularity& granularity = quanter.spec().granularity;
  if (!split || granularity.sharing == Sharing::Tensor) return std::nullopt;
  const int64_t begin = distributed::share_of(split->whole).begin;
  if (granularity.sharing == Sharing::Channel) {
    return granularity.axis == split->axis ? std::optional(Shard{0, begin, split->whole})
                                           : std::nullopt;
  }
  const int64_t size = granularity.axis == split->axis ? granularity.group_size : 1;
  for (int rank = 0; rank < distributed::size(); ++rank) {
    if (detail::share_of(split->whole, rank).begin % size != 0) {
      fail("quanter", "{} values do not divide among {} ranks in whole groups of {}", split->whole,
           distributed::size(), size);
    }
  }
  return Shard{split->axis, begin / size, ceil_div(split->whole, size)};
}

void mark_steps(const Quanter& quanter, const nn::Layer& holder) {
  const std::optional<Shard> shard = shard_of_steps(quanter);
  if (!shard) return;
  const Shape& steps = quanter.steps_shape();
  for (const auto& [name, values] : holder.state_dict().tensors) {
    const Shape& shape = values.shape();
    if (shape.size() >= steps.size() && std::equal(steps.begin(), steps.end(), shape.begin()))
      impl(values).shard = shard;
  }
}

GatheredShards::GatheredShards(nn::Layer& model) {
  for (const auto& [name, values] : model.state_dict().tensors) {
    if (impl(values).shard) {
      temporary_.rebind(values, whole_of(values));
      impl(values).shard.reset();
    }
  }
  alone_.emplace();
}

}  // namespace stepgrad::quant
