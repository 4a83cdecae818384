#include "core/shards.hpp"

#include "core/fail.hpp"
#include "core/kernels/layout.hpp"

namespace stepgrad::detail {

distributed::Share share_of(int64_t count, int rank) {
  const int ranks = distributed::size();
  const auto start = [&](int64_t at) { return count / ranks * at + std::min(at, count % ranks); };
  return {start(rank), start(rank + 1)};
}

Tensor shard_of(const Tensor& x, int axis) {
  const auto [begin, end] = distributed::share_of(x.size(axis));
  Tensor part = kernels::take(x, axis, kernels::positions(x.size(axis), begin, end - begin));
  if (distributed::size() > 1) impl(part).shard = Shard{axis, begin, x.size(axis)};
  return part;
}

Tensor whole_of(const Tensor& part) {
  const Shard shard = impl(part).shard.value_or(Shard{});
  Tensor whole = distributed::all_gather(part, shard.axis);
  if (whole.size(shard.axis) != shard.whole) {
    fail("gather", "a tensor of shape {} is divided among the ranks, so all of them must take part",
         to_string(part.shape()));
  }
  return whole;
}

StateDict gathered(StateDict state) {
  for (auto& [name, values] : state.tensors) {
    if (impl(values).shard) values = whole_of(values);
  }
  return state;
}

Tensor part_for(const Tensor& source, const Tensor& target) {
  const std::optional<Shard>& shard = impl(target).shard;
  if (!shard) return source;
  Shape whole = target.shape();
  whole[shard->axis] = shard->whole;
  if (source.shape() != whole) return source;
  return kernels::take(source, shard->axis,
                       kernels::positions(shard->whole, shard->begin, target.size(shard->axis)));
}

}  // namespace stepgrad::detail
