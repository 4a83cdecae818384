#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace stepgrad::quant {

struct Option {
  int64_t bytes = 0;
  double error = 0;
};

/// One option from each list, such that the bytes fit and the sum of the errors is within about 1%
/// of the least. Some choice must fit.
std::vector<size_t> best_within(const std::vector<std::vector<Option>>& lists, int64_t max_bytes);

}  // namespace stepgrad::quant
