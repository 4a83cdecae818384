#include <stepgrad/optim/optimizers.hpp>

#include "core/kernels/update.hpp"
#include "core/tensor_impl.hpp"
#include "ranges.hpp"

namespace stepgrad::optim {

using namespace detail;

SGD::SGD(const Tensors& parameters, const SGDOptions& options) : Optimizer({"momentum_buffer"}) {
  add_group(parameters, options);
}

void SGD::add_group(const Tensors& parameters, const SGDOptions& options) {
  expect_below("SGD", "the weight decay", options.weight_decay);
  if (options.nesterov && options.momentum == 0) fail("SGD", "Nesterov's method needs a momentum");
  add_parameters(parameters, options.lr, options.momentum);
  options_.push_back(options);
}

void SGD::update(const Job& job) {
  const SGDOptions& options = options_[job.group];
  kernels::SgdUpdate sgd{{job.value.numel(), mutable_data(job.value), data(job.grad)}};
  sgd.rate = static_cast<float>(lr(job.group));
  sgd.coupled_decay = job.decays ? static_cast<float>(options.weight_decay) : 0;
  sgd.momentum = static_cast<float>(momentum(job.group));
  sgd.velocity = sgd.momentum > 0 ? mutable_data(job.moments[0]) : nullptr;
  sgd.nesterov = options.nesterov;
  kernels::update(sgd);
}

}  // namespace stepgrad::optim
