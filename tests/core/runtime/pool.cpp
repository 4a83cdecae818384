#include "core/pool.hpp"

#include <algorithm>

#include "core/poison.hpp"
#include "support/checks.hpp"

namespace stepgrad::testing {
namespace {

using detail::allocate;
using detail::pool_statistics;

TEST_CASE("blocks are aligned, counted while live and used again") {
  const size_t live = pool_statistics().live_bytes;
  for (const size_t size : {0, 1, 1000, 1000000}) {
    {
      const detail::Buffer block = allocate(size);
      CHECK(reinterpret_cast<uintptr_t>(block.get()) % 64 == 0);
      CHECK(pool_statistics().live_bytes >= live + size);
      CHECK(pool_statistics().live_bytes <= live + size + size / 8 + 64);
    }
    const int64_t allocations = pool_statistics().system_allocations;
    allocate(size);
    CHECK(pool_statistics().system_allocations == allocations);
    CHECK(pool_statistics().live_bytes == live);
  }
}

#ifdef STEPGRAD_ASAN
TEST_CASE("AddressSanitizer sees the ends of a buffer, and its release") {
  for (const size_t size : {1, 64, 1000, 1 << 20}) {
    detail::Buffer block = allocate(size);
    std::byte* start = block.get();
    CHECK(__asan_region_is_poisoned(start, size) == nullptr);
    CHECK(__asan_address_is_poisoned(start - 1));
    CHECK(__asan_address_is_poisoned(start + size));
    block.reset();
    CHECK(__asan_address_is_poisoned(start));
  }
}
#endif

TEST_CASE("the pool stays bounded under changing sizes, and keeps the size in steady use") {
  constexpr size_t kMiB = 1 << 20;
  constexpr size_t kSteady = 300000;
  allocate(kSteady);
  for (size_t size = kMiB; size < 60 * kMiB; size += size / 10) {
    allocate(size);
    const auto now = pool_statistics();
    CHECK(now.live_bytes + now.idle_bytes <=
          now.peak_live_bytes + std::max(32 * kMiB, now.peak_live_bytes / 2));
    allocate(kSteady);
    CHECK(pool_statistics().system_allocations == now.system_allocations);
  }
}

}  // namespace
}  // namespace stepgrad::testing
