#include <stepgrad/autograd/math.hpp>
#include <stepgrad/nn/parallel.hpp>

#include "autograd/collectives.hpp"
#include "core/fail.hpp"
#include "core/shards.hpp"

namespace stepgrad::nn {

using namespace detail;

namespace {

Tensor from_rank_zero(const Tensor& x) { return x.defined() ? distributed::broadcast(x) : x; }

Tensor own_share(const Tensor& x, int axis) {
  if (!x.defined()) return x;
  if (x.size(axis) < distributed::size()) {
    fail("parallel linear", "{} features cannot be divided among {} ranks", x.size(axis),
         distributed::size());
  }
  return shard_of(from_rank_zero(x), axis);
}

// One rank's part of a layer could run alone, but its result would be wrong.
void expect_whole_if_alone(int64_t own, int64_t whole) {
  if (distributed::size() == 1 && own != whole) {
    fail("parallel linear",
         "this rank has {} of {} features, so it cannot run the layer alone; freeze the model on "
         "all ranks first",
         own, whole);
  }
}

Product::Operation by_columns(ColumnParallelLinearOptions options, int64_t outputs) {
  return [=](const Tensor& x, const Tensor& weight, const Tensor& bias) {
    expect_whole_if_alone(weight.size(0), outputs);
    const Tensor y = linear(fan_out(x), weight, bias);
    return options.gather_output ? gather_features(y) : y;
  };
}

Product::Operation by_rows(RowParallelLinearOptions options, int64_t inputs) {
  return [=](const Tensor& x, const Tensor& weight, const Tensor& bias) {
    expect_whole_if_alone(weight.size(1), inputs);
    if (distributed::size() == 1) return linear(x, weight, bias);
    const Tensor y = fan_in(linear(options.input_is_parallel ? x : scatter_features(x), weight));
    return bias.defined() ? y + bias : y;
  };
}

}  // namespace

ColumnParallelLinear::ColumnParallelLinear(const Linear& whole, ColumnParallelLinearOptions options)
    : Product(own_share(whole.weight, 0), own_share(options.bias ? whole.bias : Tensor(), 0),
              by_columns(options, whole.weight.size(0)), ""),
      options(options),
      out_features(whole.weight.size(0)) {}

ColumnParallelLinear::ColumnParallelLinear(int64_t inputs, int64_t outputs,
                                           ColumnParallelLinearOptions options)
    : ColumnParallelLinear(Linear(inputs, outputs, {options.bias}), options) {}

RowParallelLinear::RowParallelLinear(const Linear& whole, RowParallelLinearOptions options)
    : Product(own_share(whole.weight, 1), from_rank_zero(options.bias ? whole.bias : Tensor()),
              by_rows(options, whole.weight.size(1)), ""),
      options(options),
      in_features(whole.weight.size(1)) {}

RowParallelLinear::RowParallelLinear(int64_t inputs, int64_t outputs,
                                     RowParallelLinearOptions options)
    : RowParallelLinear(Linear(inputs, outputs, {options.bias}), options) {}

}  // namespace stepgrad::nn
