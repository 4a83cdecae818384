#pragma once

#include <cmath>

#include "core/fail.hpp"

namespace stepgrad::optim {

/// Throws unless 0 <= value < limit.
inline void expect_below(std::string_view who, std::string_view name, double value,
                         double limit = INFINITY) {
  if (!(value >= 0 && value < limit))
    detail::fail(who, "{} is {}, outside [0, {})", name, value, limit);
}

}  // namespace stepgrad::optim
