#include <algorithm>

#include <stepgrad/autograd/math.hpp>
#include <stepgrad/nn/functional.hpp>
#include <stepgrad/nn/normalization.hpp>
#include <stepgrad/nn/parallel.hpp>

#include "autograd/timed.hpp"
#include "autograd/update_guard.hpp"
#include "core/fail.hpp"
#include "core/kernels/layout.hpp"
#include "nn/averaged_floats.hpp"

namespace stepgrad::nn {

using namespace detail;

namespace {

Tensors trained_parameters(Layer& model) {
  Tensors parameters = model.parameters();
  std::erase_if(parameters, [](const Tensor& parameter) { return !parameter.requires_grad(); });
  return parameters;
}

// The running statistics that each rank moves by its own batch.
Tensors diverging_statistics(Layer& model) {
  Tensors statistics;
  for (const auto& entry : model.named_layers()) {
    const auto* norm = dynamic_cast<const BatchNorm*>(entry.second);
    if (norm != nullptr && norm->running_mean.defined() && norm->uses_batch_statistics() &&
        !norm->synchronized()) {
      statistics.insert(statistics.end(), {norm->running_mean, norm->running_var});
    }
  }
  return statistics;
}

void combine_peaks(const std::vector<std::shared_ptr<UpdateGuard>>& guards) {
  if (guards.empty()) return;
  Tensors own;
  for (const auto& guard : guards) own.push_back(guard->peaks);
  const Tensor all = distributed::all_reduce(kernels::concat(own, 0), distributed::Reduce::Max);
  const float* next = data(all);
  for (const auto& guard : guards) {
    std::copy_n(next, guard->peaks.numel(), mutable_data(guard->peaks));
    next += guard->peaks.numel();
    guard->combined = true;
  }
}

}  // namespace

void make_data_parallel(Layer& model, DataParallelOptions options) {
  const StateDict own = model.state_dict();
  StateDict first;
  for (const auto& [name, values] : own.tensors) {
    if (impl(values).shard) {
      fail("make_data_parallel",
           "\"{}\" is divided among the ranks, which must then all see the same batch", name);
    }
    first.tensors[name] = distributed::broadcast(values);
  }
  copy_state(first, own);
  for (const auto& entry : model.named_layers()) {
    auto* norm = dynamic_cast<BatchNorm*>(entry.second);
    if (norm != nullptr && options.synchronize_batch_norm) norm->synchronize();
    if (auto* dropout = dynamic_cast<Dropout*>(entry.second)) dropout->draw_per_rank();
  }
}

// A parameter without a gradient sends zeros, and a flag for each says whether any rank had one.
void average_gradients(Layer& model) {
  if (distributed::size() == 1) return;
  const Timed timed("average gradients");
  const Tensors parameters = trained_parameters(model);
  const Tensors statistics = diverging_statistics(model);
  Tensors pieces;
  std::vector<float> reached;
  for (const Tensor& parameter : parameters) {
    if (impl(parameter).shard)
      fail("average_gradients", "a parallel layer's gradients are complete without it");
    const Tensor grad = parameter.grad();
    reached.push_back(grad.defined() ? 1 : 0);
    pieces.push_back(grad.defined() ? kernels::reshape(grad, {grad.numel()})
                                    : zeros({parameter.numel()}));
  }
  pieces.insert(pieces.end(), statistics.begin(), statistics.end());
  const auto guards = guards_of(parameters);
  for (const auto& guard : guards) pieces.push_back(guard->counts);
  pieces.push_back(tensor(reached));

  const Tensor means = distributed::all_reduce(kernels::concat(pieces, 0)) / distributed::size();
  const float* any_reached = data(means) + means.numel() - reached.size();
  const std::byte* next = bytes(means);
  const auto take_like = [&](const Tensor& like) {
    const std::span piece(next, like.numel() * sizeof(float));
    next += piece.size();
    return from_bytes(piece, like.shape(), DType::Float32);
  };
  for (const Tensor& parameter : parameters) {
    const Tensor grad = take_like(parameter);
    if (*any_reached++ > 0) parameter.set_grad(grad);
  }
  for (const Tensor& running : statistics) running.copy_from(take_like(running));
  for (const auto& guard : guards) guard->counts = take_like(guard->counts);
  combine_peaks(guards);
}

}  // namespace stepgrad::nn

int64_t stepgrad::detail::averaged_floats(nn::Layer& model) {
  const Tensors parameters = nn::trained_parameters(model);
  int64_t floats = std::ssize(parameters);  // The flags.
  for (const Tensor& parameter : parameters) floats += parameter.numel();
  for (const Tensor& running : nn::diverging_statistics(model)) floats += running.numel();
  for (const auto& guard : guards_of(parameters))
    floats += guard->counts.numel() + guard->peaks.numel();
  return floats;
}
