#pragma once

#include <cstdint>

namespace stepgrad::detail {

/// The bytes that `count` codes take.
constexpr int64_t packed_size(int64_t count, int bits) { return (count * bits + 7) / 8; }

}  // namespace stepgrad::detail
