#pragma once

#include <cstdint>

namespace stepgrad::detail {

/// The sum of two counts, which stops at the ends of int64: a checkpoint may hold any number.
inline int64_t add_counts(int64_t a, int64_t b) {
  int64_t sum = 0;
  if (!__builtin_add_overflow(a, b, &sum)) return sum;
  return a < 0 ? INT64_MIN : INT64_MAX;
}

}  // namespace stepgrad::detail
