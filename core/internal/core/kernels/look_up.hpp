#pragma once

#include <array>
#include <cstdint>

namespace stepgrad::detail::kernels {

/// results[i] = table[codes[i]].
void look_up(const std::array<uint8_t, 256>& table, const uint8_t* codes, int64_t count,
             uint8_t* results);

}  // namespace stepgrad::detail::kernels
