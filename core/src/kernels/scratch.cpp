#include "kernels/scratch.hpp"

#include <array>
#include <bit>
#include <vector>

#include "core/poison.hpp"

namespace stepgrad::detail::kernels {
namespace {

constexpr size_t kLargest = size_t{512} << 10;

struct alignas(64) Line {
  std::array<std::byte, 64> bytes;
};

// Destructors of statics, and of earlier thread-locals, may run kernels after the blocks are gone.
thread_local bool blocks_gone = false;

// Local variables end in the reverse order of their making, so the blocks form a stack.
struct Blocks {
  ~Blocks() { blocks_gone = true; }

  std::vector<std::vector<Line>> stack;
  size_t used = 0;
};
thread_local Blocks own;

}  // namespace

// AddressSanitizer watches the ends of the pool's blocks.
ScratchBytes::ScratchBytes(size_t bytes) {
  if (bytes > kLargest || kAddressSanitizer || blocks_gone) {
    large_ = allocate(bytes);
    bytes_ = large_.get();
    return;
  }
  Blocks& blocks = own;
  if (blocks.used == blocks.stack.size()) blocks.stack.emplace_back();
  std::vector<Line>& block = blocks.stack[blocks.used];
  if (block.size() * sizeof(Line) <= bytes)
    block = std::vector<Line>(std::bit_ceil(bytes / sizeof(Line) + 1));
  bytes_ = reinterpret_cast<std::byte*>(block.data());
  ++blocks.used;
}

ScratchBytes::~ScratchBytes() {
  if (!large_) --own.used;
}

}  // namespace stepgrad::detail::kernels
