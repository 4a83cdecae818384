#pragma once

#include <span>

#include "core/kernels/layout.hpp"
#include "core/kernels/quantize.hpp"

namespace stepgrad::quant {

/// The least step: small enough for any real weights, and a product of two is still a normal float.
constexpr float kLeastStep = 1e-12F;

/// Calls visit(step, values) for runs of values that share a step; a step may come up many times.
template <class F>
void for_each_run(const Tensor& x, const Granularity& granularity, const F& visit) {
  const detail::kernels::Runs runs(x, granularity);
  const Tensor arranged = detail::kernels::to_order(x, runs.order());
  const float* values = detail::data(arranged);
  for (int64_t run = 0; run < runs.count(); ++run) {
    visit(runs.step_of(run), std::span(values + runs.begin(run), runs.length(run)));
  }
}

}  // namespace stepgrad::quant
