#pragma once

#include <algorithm>
#include <vector>

#include "core/parallel.hpp"
#include "kernels/scratch.hpp"

namespace stepgrad::detail::kernels {

/// Calls body(part, begin, end, sums) with `count` floats of 0 for each part to add to, and returns
/// their totals over the parts in order.
template <class Body>
std::vector<double> sum_over_parts(const Partition& partition, int64_t count, const Body& body) {
  // Whole cache lines for each part keep the threads out of each other's way.
  const int64_t stride = round_up(count, 16);
  const Scratch<float> partial(partition.parts * stride);
  partition.run([&](int64_t part, int64_t begin, int64_t end) {
    float* sums = partial.data() + part * stride;
    std::fill_n(sums, stride, 0.0F);
    body(part, begin, end, sums);
  });
  std::vector<double> totals(count);
  for (int64_t part = 0; part < partition.parts; ++part) {
    const float* sums = partial.data() + part * stride;
    for (int64_t i = 0; i < count; ++i) totals[i] += sums[i];
  }
  return totals;
}

}  // namespace stepgrad::detail::kernels
