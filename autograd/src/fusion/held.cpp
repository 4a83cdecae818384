#include "autograd/held.hpp"

#include "autograd/coded.hpp"
#include "core/kernels/chain.hpp"
#include "core/kernels/layout.hpp"

namespace stepgrad::detail {
namespace {

struct Rounded final : Deferred {
  explicit Rounded(Tensor held) : halves(std::move(held)) {}

  Tensor compute() const override {
    Tensor floats = empty_like(halves);
    kernels::convert(halves.numel(), Held{halves}.elements(), mutable_data(floats));
    return floats;
  }
  bool persistent() const override { return false; }

  Tensor halves;
};

std::optional<Held> small_form(const Tensor& x) {
  const auto deferred = deferred_of(x);
  if (const auto* rounded = dynamic_cast<const Rounded*>(deferred.get()))
    return Held{rounded->halves};
  const auto* coded = dynamic_cast<const Coded*>(deferred.get());
  if (coded == nullptr || !coded->kind().has_one_integer_step()) return std::nullopt;
  return Held{coded->codes, kernels::Lattices(coded->grid)[0]};
}

}  // namespace

Held Held::of(const Tensor& x, const Order& order) {
  Held held = small_form(x).value_or(Held{x});
  held.numbers = snapshot(kernels::to_order(held.numbers, order));
  return held;
}

bool Held::is_small(const Tensor& x) { return small_form(x).has_value(); }

kernels::Numbers Held::elements() const {
  if (!numbers.defined()) return {};
  return lattice ? kernels::Numbers(bytes(numbers), *lattice)
                 : kernels::Numbers(bytes(numbers), numbers.dtype());
}

Tensor as_gradient(const Tensor& written) {
  if (!written.defined() || written.dtype() == DType::Float32) return written;
  return deferred_tensor(written.shape(), order_of(written),
                         std::make_shared<const Rounded>(written));
}

}  // namespace stepgrad::detail
