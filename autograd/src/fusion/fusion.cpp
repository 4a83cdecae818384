#include "autograd/fusion.hpp"

#include <stepgrad/core/distributed.hpp>

#include "core/kernels/gate.hpp"

namespace stepgrad::detail {
namespace {

// BatchNorm and pooling work on axis 1, so it must be the innermost.
bool needs_channels_last(Stage stage) { return stage == Stage::Norm || stage == Stage::Pool; }

kernels::Chain chain_of(const Fused& fused) {
  return kernels::Chain::over(fused.epilogue, fused.source.numbers.shape(), fused.order,
                              fused.source.elements(), fused.residual.elements());
}

kernels::Gated gated_chain_of(const Fused& fused) {
  return {chain_of(fused), fused.source.numbers.size(0), fused.gate.elements()};
}

}  // namespace

Tensor Fused::affine(const Tensor& sums, int channel_axis, Epilogue scaling) {
  if (scaling.does_nothing()) return sums;
  auto fused = std::make_shared<Fused>();
  fused->source = {sums};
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
  // A sum with a residual of floats usually feeds the next residual too; it is cheaper computed
  // once.
  const bool adds_floats = fused->residual.numbers.defined() && !fused->residual.lattice;
  if (!fusion_enabled() || (adds_floats && next > Stage::Clamp)) return nullptr;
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
    fused.source = Held::of(x, fused.order);
  }
  if (open && !open->persistent()) {
    context.absorb(index, fused.edges);
  } else if (index > 0 && !context.edges.empty()) {
    std::swap(context.edges[0], context.edges[index]);
  }
  // Only what is quantized, or follows from something that is, gets a rounded gradient.
  context.reads_rounded =
      next == Stage::Quantize || (context.needs(0) && context.edges[0].reads_rounded());
  fused.epilogue.last = next;
  fused.edges += inputs.size() - 1;
  return fused;
}

Tensor Fused::forward(const Op& op, Context& context, const Tensors& inputs, Stage next) {
  Fused fused = extend(context, inputs, 0, next);
  op.join(fused.epilogue, inputs);
  return std::move(fused).finish(context);
}

Fused Fused::gated(Context& context, const Tensors& inputs, size_t index) {
  Fused fused = extend(context, inputs, index, Stage::Affine);
  fused.order = innermost(1, 4);
  fused.gate = Held::of(inputs[1 - index], row_major(4));
  fused.epilogue.last = Stage::Add;
  return fused;
}

Tensor Fused::finish(Context& context) && {
  const auto fused = std::make_shared<const Fused>(std::move(*this));
  context.state = fused;
  if (!fusion_enabled()) return fused->compute();
  return deferred_tensor(context.result.shape(), fused->order, fused);
}

Tensor Fused::compute() const {
  Tensor result =
      empty(epilogue.result_shape(source.numbers.shape()), epilogue.result_dtype(), order);
  if (gate.numbers.defined())
    kernels::gate_forward(gated_chain_of(*this), kernels::Results::in(result));
  else
    kernels::chain_forward(chain_of(*this), kernels::Results::in(result));
  return result;
}

// Behind a BatchNorm, dx = gain * (dz - mean(dz) - xhat * mean(dz * xhat)), so it takes one pass
// for the sums and another for dx. The second reads the first one's dz, and overwrites it unless
// the residual needs it; behind a pool, where dz is mostly zeros, it recomputes it instead.
Tensors Fused::backward(const Context& context, const Tensor& grad,
                        kernels::ChainSums& sums) const {
  const DType dtype = context.edges[0].gradient_dtype();
  const auto like_source = [&] { return empty(source.numbers.shape(), dtype, order); };
  const Held upstream = Held::of(grad, order);
  if (gate.numbers.defined()) {
    const Tensor dx = context.needs(0) ? like_source() : Tensor();
    const Tensor dgate = empty(gate.numbers.shape());
    sums = kernels::gate_backward(gated_chain_of(*this), upstream.elements(),
                                  kernels::Results::in(dx), mutable_data(dgate));
    return {as_gradient(dx), dgate};
  }
  constexpr size_t kNormEdges = 4;
  const size_t residual_edge = 1 + (norm ? kNormEdges : 0);
  const bool for_residual = residual.numbers.defined() && context.needs(residual_edge);
  const bool wants_dz = for_residual || (context.needs(0) && !(norm && epilogue.pool));
  const Tensor dz = wants_dz ? like_source() : Tensor();
  const kernels::Chain chain = chain_of(*this);
  kernels::ChainBackward pass{upstream.elements(), norm ? norm->mean.data() : nullptr,
                              kernels::Results::in(dz)};
  sums = kernels::chain_backward(chain, pass);

  Tensors grads = {as_gradient(dz)};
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
    grads = {as_gradient(dx), tensor(weight_grad), tensor(bias_grad), {}, {}};
    const kernels::Numbers incoming = (dz.defined() ? Held{dz} : upstream).elements();
    pass = {incoming,          pass.mean,    kernels::Results::in(dx),
            norm->gain.data(), slope.data(), bias.data()};
    const Epilogue no_stages;
    const kernels::Chain from_dz{no_stages, chain.pixels, chain.channels, 0, chain.source};
    if (context.needs(0)) kernels::chain_backward(dz.defined() ? from_dz : chain, pass);
  }
  if (residual.numbers.defined()) grads.push_back(as_gradient(dz));
  return grads;
}

Tensors Fused::backward(const Context& context, const Tensor& grad) {
  kernels::ChainSums unused;
  return static_cast<const Fused*>(context.state.get())->backward(context, grad, unused);
}

}  // namespace stepgrad::detail
