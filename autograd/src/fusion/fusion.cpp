#include "autograd/fusion.hpp"

#include <stepgrad/core/distributed.hpp>

#include "core/kernels/layout.hpp"

namespace stepgrad::detail {
namespace {

// BatchNorm and pooling work on axis 1, so it must be the innermost.
bool needs_channels_last(Stage stage) { return stage == Stage::Norm || stage == Stage::Pool; }

kernels::Chain chain_of(const Fused& fused) {
  return kernels::Chain::over(fused.epilogue, fused.source.shape(), fused.order, data(fused.source),
                              data(fused.residual));
}

}  // namespace

Tensor Fused::affine(const Tensor& sums, int channel_axis, Epilogue scaling) {
  if (scaling.does_nothing()) return sums;
  auto fused = std::make_shared<Fused>();
  fused->source = sums;
  fused->order = innermost(channel_axis, sums.rank());
  fused->epilogue = std::move(scaling);
  return deferred_tensor(sums.shape(), fused->order, fused);
}

std::shared_ptr<const Fused> Fused::open_for(const Tensor& x, Stage next) {
  auto fused = std::dynamic_pointer_cast<const Fused>(deferred_of(x));
  if (!fused || !fused->epilogue.accepts(next)) return nullptr;
  if (needs_channels_last(next) && fused->order != innermost(1, x.rank())) return nullptr;
  // Folding a BatchNorm into a product's scale changes the rounding, so it always happens.
  if (fused->persistent()) return next == Stage::Norm || fusion_enabled() ? fused : nullptr;
  // A sum with a residual usually feeds the next residual too; it is cheaper computed once.
  if (!fusion_enabled() || (fused->residual.defined() && next > Stage::Clamp)) return nullptr;
  // Backward can skip the node of x only if that node is this chain's own.
  const std::shared_ptr<Node>& node = impl(x).node;
  return !node || node->context.state == fused ? fused : nullptr;
}

Fused Fused::extend(Context& context, const Tensors& inputs, size_t index, Stage next) {
  const Tensor& x = inputs[index];
  const auto open = open_for(x, next);
  Fused fused = open ? *open : Fused();
  if (!open) {
    fused.order = needs_channels_last(next) ? innermost(1, x.rank()) : order_of(x);
    fused.source = snapshot(kernels::to_order(x, fused.order));
  }
  if (open && !open->persistent()) {
    context.absorb(index, fused.edges);
  } else if (index > 0 && !context.edges.empty()) {
    std::swap(context.edges[0], context.edges[index]);
  }
  fused.epilogue.last = next;
  fused.edges += inputs.size() - 1;
  return fused;
}

Tensor Fused::finish(Context& context) && {
  const auto fused = std::make_shared<const Fused>(std::move(*this));
  context.state = fused;
  if (!fusion_enabled()) return fused->compute();
  return deferred_tensor(context.result.shape(), fused->order, fused);
}

Tensor Fused::compute() const {
  Tensor result = empty(epilogue.result_shape(source.shape()), epilogue.result_dtype(), order);
  kernels::chain_forward(chain_of(*this), mutable_bytes(result));
  return result;
}

// Behind a BatchNorm, dx = gain * (dz - mean(dz) - xhat * mean(dz * xhat)), so it takes one pass
// for the sums and another for dx. The second reads the first one's dz, and overwrites it unless
// the residual needs it; behind a pool, where dz is mostly zeros, it recomputes it instead.
Tensors Fused::backward(const Context& context, const Tensor& grad,
                        kernels::ChainSums& sums) const {
  const auto like_source = [&] { return empty(source.shape(), DType::Float32, order); };
  const Tensor upstream = kernels::to_order(grad, order);
  constexpr size_t kNormEdges = 4;
  const size_t residual_edge = 1 + (norm ? kNormEdges : 0);
  const bool for_residual = residual.defined() && context.needs(residual_edge);
  const bool wants_dz = for_residual || (context.needs(0) && !(norm && epilogue.pool));
  const Tensor dz = wants_dz ? like_source() : Tensor();
  const kernels::Chain chain = chain_of(*this);
  kernels::ChainBackward pass{data(upstream), norm ? norm->mean.data() : nullptr, mutable_data(dz)};
  sums = kernels::chain_backward(chain, pass);

  Tensors grads = {dz};
  if (norm) {
    const size_t channels = norm->gain.size();
    std::vector<float> weight_grad(channels);
    std::vector<float> bias_grad(channels);
    std::vector<float> slope(channels);
    std::vector<float> bias(channels);
    // The input's gradient needs the sums over all that the statistics came from.
    std::vector<double> totals = sums.dz;
    totals.insert(totals.end(), sums.dz_centered.begin(), sums.dz_centered.end());
    if (norm->synchronized && norm->count > 0)
      totals = distributed::all_reduce(tensor(totals)).to_vector<double>();
    for (size_t c = 0; c < channels; ++c) {
      const double inverse_std = norm->inverse_std[c];
      weight_grad[c] = static_cast<float>(sums.dz_centered[c] * inverse_std);
      bias_grad[c] = static_cast<float>(sums.dz[c]);
      const double share = norm->count > 0 ? -norm->gain[c] / static_cast<double>(norm->count) : 0;
      slope[c] = static_cast<float>(share * totals[channels + c] * inverse_std * inverse_std);
      bias[c] = static_cast<float>(share * totals[c]);
    }
    const bool in_place = wants_dz && !for_residual;
    const Tensor dx = context.needs(0) && !in_place ? like_source() : dz;
    grads = {dx, tensor(weight_grad), tensor(bias_grad), {}, {}};
    const float* incoming = data(dz.defined() ? dz : upstream);
    pass = {incoming, pass.mean, mutable_data(dx), norm->gain.data(), slope.data(), bias.data()};
    const Epilogue no_stages;
    const kernels::Chain from_dz{no_stages, chain.pixels, chain.channels, 0, chain.source};
    if (context.needs(0)) kernels::chain_backward(dz.defined() ? from_dz : chain, pass);
  }
  if (residual.defined()) grads.push_back(dz);
  return grads;
}

Tensors Fused::backward(const Context& context, const Tensor& grad) {
  kernels::ChainSums unused;
  return static_cast<const Fused*>(context.state.get())->backward(context, grad, unused);
}

}  // namespace stepgrad::detail
