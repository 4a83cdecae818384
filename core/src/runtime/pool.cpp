#include "core/pool.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <map>
#include <mutex>
#include <vector>

#include "core/fail.hpp"
#include "core/poison.hpp"

namespace stepgrad::detail {
namespace {

constexpr size_t kCacheLine = 64;
// From this size on, blocks are mapped directly, so that releasing one really returns the memory.
// AddressSanitizer guards the ends of only those that it has allocated itself.
constexpr size_t kMapped = kAddressSanitizer ? SIZE_MAX : size_t{128} << 10;
constexpr size_t kLeastBudget = size_t{32} << 20;

// Eight sizes per doubling: at most an eighth of a block is slack.
size_t block_size(size_t bytes) {
  const size_t quantum = std::max(kCacheLine, std::bit_floor(bytes) / 8);
  return std::max(quantum, (bytes + quantum - 1) / quantum * quantum);
}

std::byte* system_allocate(size_t size) {
  void* block = nullptr;
  if (size < kMapped) {
    block = std::aligned_alloc(kCacheLine, size);
  } else {
    block = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (block == MAP_FAILED) block = nullptr;
#ifdef MADV_HUGEPAGE
    if (block != nullptr) madvise(block, size, MADV_HUGEPAGE);
#endif
  }
  if (block == nullptr) fail("allocate", "out of memory for a block of {} bytes", size);
  return static_cast<std::byte*>(block);
}

void system_release(std::byte* block, size_t size) {
  unpoison(block, size);
  size < kMapped ? std::free(block) : void(munmap(block, size));
}

// Keeps released blocks for the next step. It holds at most half again the most that was ever live,
// and gives back the sizes that were wanted longest ago first.
class Pool {
 public:
  std::byte* take(size_t size) {
    const std::lock_guard lock(mutex_);
    Shelf& shelf = shelves_[size];
    shelf.last_wanted = ++clock_;
    std::byte* block = nullptr;
    if (shelf.blocks.empty()) {
      make_room(size);
      block = system_allocate(size);
      ++statistics_.system_allocations;
    } else {
      block = shelf.blocks.back();
      shelf.blocks.pop_back();
      statistics_.idle_bytes -= size;
    }
    statistics_.live_bytes += size;
    statistics_.peak_live_bytes = std::max(statistics_.peak_live_bytes, statistics_.live_bytes);
    return block;
  }

  void give_back(std::byte* block, size_t size) {
    const std::lock_guard lock(mutex_);
    shelves_[size].blocks.push_back(block);
    statistics_.live_bytes -= size;
    statistics_.idle_bytes += size;
  }

  PoolStatistics statistics() {
    const std::lock_guard lock(mutex_);
    return statistics_;
  }

 private:
  struct Shelf {
    std::vector<std::byte*> blocks;
    uint64_t last_wanted = 0;
  };

  void make_room(size_t size) {
    const size_t live = statistics_.live_bytes + size;
    const size_t peak = std::max(statistics_.peak_live_bytes, live);
    const size_t budget = peak + std::max(kLeastBudget, peak / 2);
    while (live + statistics_.idle_bytes > budget) {
      auto& [stale_size, shelf] = *std::ranges::min_element(shelves_, {}, [](const auto& entry) {
        return entry.second.blocks.empty() ? UINT64_MAX : entry.second.last_wanted;
      });
      system_release(shelf.blocks.back(), stale_size);
      shelf.blocks.pop_back();
      statistics_.idle_bytes -= stale_size;
    }
  }

  std::mutex mutex_;
  std::map<size_t, Shelf> shelves_;
  uint64_t clock_ = 0;
  PoolStatistics statistics_;
};

// Never destroyed: users' static tensors may be released after any static of ours.
Pool& pool() {
  static Pool& instance = *new Pool;
  return instance;
}

}  // namespace

Buffer allocate(size_t bytes) {
  const size_t size = block_size(bytes);
  std::byte* block = pool().take(size);
  poison(block, size);
  unpoison(block, bytes);
  return {block, [size](std::byte* released) {
            poison(released, size);
            pool().give_back(released, size);
          }};
}

PoolStatistics pool_statistics() { return pool().statistics(); }

}  // namespace stepgrad::detail
