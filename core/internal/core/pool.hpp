#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

namespace stepgrad::detail {

using Buffer = std::shared_ptr<std::byte>;

/// Uninitialized memory aligned to a cache line, which returns to the pool with its last owner.
Buffer allocate(size_t bytes);

struct PoolStatistics {
  size_t live_bytes = 0;
  size_t peak_live_bytes = 0;
  size_t idle_bytes = 0;
  int64_t system_allocations = 0;
};
/// Only tests read these, to bound the memory that an operation takes.
PoolStatistics pool_statistics();

}  // namespace stepgrad::detail
