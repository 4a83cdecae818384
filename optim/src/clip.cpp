#include <cmath>
#include <set>

#include <stepgrad/autograd/math.hpp>
#include <stepgrad/core/distributed.hpp>
#include <stepgrad/optim/optimizers.hpp>

#include "core/fail.hpp"
#include "core/tensor_impl.hpp"

namespace stepgrad::optim {

double clip_grad_norm(const Tensors& parameters, double max_norm) {
  if (!(max_norm >= 0)) detail::fail("clip_grad_norm", "the limit {} is negative", max_norm);
  std::set<const detail::TensorImpl*> seen;
  Tensors clipped;
  double squares = 0;
  std::optional<double> divided_squares;
  for (const Tensor& parameter : parameters) {
    const Tensor grad = parameter.grad();
    if (!grad.defined() || !seen.insert(&detail::impl(parameter)).second) continue;
    const double own = sum(grad * grad).item();
    if (detail::impl(parameter).shard) {
      divided_squares = divided_squares.value_or(0) + own;
    } else {
      squares += own;
    }
    clipped.push_back(parameter);
  }
  if (divided_squares)
    squares += distributed::all_reduce(tensor<double>({*divided_squares})).item<double>();
  const double norm = std::sqrt(squares);
  const double factor = max_norm / (norm + 1e-6);
  if (factor < 1) {
    for (const Tensor& parameter : clipped) parameter.set_grad(parameter.grad() * factor);
  }
  return norm;
}

}  // namespace stepgrad::optim
