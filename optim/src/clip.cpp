#include <set>

#include <stepgrad/autograd/math.hpp>
#include <stepgrad/optim/optimizers.hpp>

#include "core/tensor_impl.hpp"
#include "ranges.hpp"

namespace stepgrad::optim {

double clip_grad_norm(const Tensors& parameters, double max_norm) {
  if (!(max_norm >= 0)) detail::fail("clip_grad_norm", "the limit {} is negative", max_norm);
  std::set<const detail::TensorImpl*> seen;
  Tensors clipped;
  double squares = 0;
  for (const Tensor& parameter : parameters) {
    const Tensor grad = parameter.grad();
    if (!grad.defined() || !seen.insert(&detail::impl(parameter)).second) continue;
    squares += sum(grad * grad).item();
    clipped.push_back(parameter);
  }
  const double norm = std::sqrt(squares);
  const double factor = max_norm / (norm + 1e-6);
  if (factor < 1) {
    for (const Tensor& parameter : clipped) parameter.set_grad(parameter.grad() * factor);
  }
  return norm;
}

}  // namespace stepgrad::optim
