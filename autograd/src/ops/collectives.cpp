#include "autograd/collectives.hpp"

#include <stepgrad/autograd/shape.hpp>
#include <stepgrad/core/distributed.hpp>

#include "autograd/op.hpp"

namespace stepgrad::detail {
namespace {

using Exchange = Tensor (*)(const Tensor&);

struct Collective final : Op {
  Collective(std::string_view name, Exchange there, Exchange back)
      : Op(name), value(there), gradient(back) {}
  // No graph holds a collective, so nothing asks.
  ValueType infer(const Types& /*inputs*/) const override { return {}; }

  Tensor forward(Context& /*context*/, const Tensors& in) const override { return value(in[0]); }
  Tensors backward(const Context& /*context*/, const Tensor& grad) const override {
    return {gradient(grad)};
  }

  Exchange value;
  Exchange gradient;
};

Tensor across(std::string_view name, const Tensor& x, Exchange value, Exchange gradient) {
  return distributed::size() == 1 ? x : call<Collective>({x}, name, value, gradient);
}

Tensor same(const Tensor& x) { return x; }

Tensor summed(const Tensor& x) { return distributed::all_reduce(x); }

Tensor joined(const Tensor& x) { return distributed::all_gather(x, -1); }

Tensor own_share(const Tensor& x) {
  const auto [begin, end] = distributed::share_of(x.size(-1));
  return slice(x, -1, begin, end);
}

}  // namespace

Tensor fan_out(const Tensor& x) { return across("fan_out", x, same, summed); }
Tensor fan_in(const Tensor& x) { return across("fan_in", x, summed, same); }
Tensor scatter_features(const Tensor& x) { return across("scatter", x, own_share, joined); }
Tensor gather_features(const Tensor& x) { return across("gather", x, joined, own_share); }

}  // namespace stepgrad::detail
