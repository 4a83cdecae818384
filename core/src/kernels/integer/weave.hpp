#pragma once

#include <array>

#include "kernels/transpose.hpp"

// What brings operands into the lanes of `sum_dots`.
namespace stepgrad::detail::kernels {

/// Makes each lane of the bytes at one index of four arrays, with `lift` added to each.
void weave(const std::array<const std::byte*, 4>& from, const Runs2d& runs, uint8_t lift,
           uint32_t* to);

}  // namespace stepgrad::detail::kernels
