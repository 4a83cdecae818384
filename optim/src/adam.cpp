#include <stepgrad/optim/optimizers.hpp>

#include "core/kernels/update.hpp"
#include "core/tensor_impl.hpp"
#include "ranges.hpp"

namespace stepgrad::optim {

using namespace detail;

template <class Options>
BasicAdam<Options>::BasicAdam(const Tensors& parameters, const Options& options)
    : Optimizer({"exp_avg", "exp_avg_sq"}) {
  add_group(parameters, options);
}

template <class Options>
void BasicAdam<Options>::add_group(const Tensors& parameters, const Options& options) {
  expect_below("Adam", "beta2", options.beta2, 1);
  expect_below("Adam", "eps", options.eps);
  expect_below("Adam", "the weight decay", options.weight_decay);
  add_parameters(parameters, options.lr, options.beta1);
  options_.push_back(options);
}

template <class Options>
void BasicAdam<Options>::update(const Job& job) {
  const Options& options = options_[job.group];
  const double beta1 = momentum(job.group);
  const double decay = job.decays ? options.weight_decay : 0;
  kernels::AdamUpdate adam{{job.value.numel(), mutable_data(job.value), data(job.grad)}};
  adam.rate = static_cast<float>(lr(job.group) / (1 - std::pow(beta1, job.step)));
  if constexpr (std::is_same_v<Options, AdamWOptions>) {
    adam.retain = static_cast<float>(1 - lr(job.group) * decay);
  } else {
    adam.coupled_decay = static_cast<float>(decay);
  }
  adam.m = mutable_data(job.moments[0]);
  adam.v = mutable_data(job.moments[1]);
  adam.m_weight = static_cast<float>(1 - beta1);
  adam.v_weight = static_cast<float>(1 - options.beta2);
  adam.v_correction = static_cast<float>(1 / std::sqrt(1 - std::pow(options.beta2, job.step)));
  adam.epsilon = static_cast<float>(options.eps);
  kernels::update(adam);
}

template class BasicAdam<AdamOptions>;
template class BasicAdam<AdamWOptions>;

}  // namespace stepgrad::optim
