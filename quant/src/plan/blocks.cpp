#include "plan/blocks.hpp"

#include <algorithm>

namespace stepgrad::quant {
namespace {

// Offsets between these, the ends left out.
using Interval = std::pair<int64_t, int64_t>;

// Adds the offsets at which `block` would be in the way of one that has its place.
void add_conflicts(const Block& block, const Block& placed, std::vector<Interval>& conflicts) {
  if (placed.first_step > block.last_step || block.first_step > placed.last_step) return;
  Interval all = {placed.at - block.bytes, placed.at + placed.bytes};
  const auto allow = [&](int64_t first, int64_t last) {
    if (first > all.first) conflicts.emplace_back(all.first, std::min(first, all.second));
    all.first = std::max(all.first, last);
  };
  for (const auto& [read, least, most] : block.overlaps) {
    if (read == &placed) allow(placed.at - most, placed.at - least);
  }
  for (const auto& [read, least, most] : placed.overlaps) {
    if (read == &block) allow(placed.at + least, placed.at + most);
  }
  conflicts.push_back(all);
}

}  // namespace

int64_t place(std::span<Block* const> blocks, int64_t start) {
  int64_t end = start;
  std::vector<Interval> conflicts;
  for (size_t next = 0; next < blocks.size(); ++next) {
    Block& block = *blocks[next];
    conflicts.clear();
    for (const Block* placed : blocks.first(next)) add_conflicts(block, *placed, conflicts);
    std::ranges::sort(conflicts);
    block.at = start;
    for (const auto& [after, before] : conflicts) {
      if (after < block.at) block.at = std::max(block.at, before);
    }
    end = std::max(end, block.at + block.bytes);
  }
  return end;
}

}  // namespace stepgrad::quant
