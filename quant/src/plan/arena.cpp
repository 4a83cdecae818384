// Places a plan's buffers, so that those never needed at the same time share memory.
#include <algorithm>
#include <numeric>
#include <utility>

#include "core/parallel.hpp"
#include "plan/plan.hpp"

namespace stepgrad::quant {
namespace {

// Largest first, from `start` on. Returns the end of them all.
int64_t place_by_size(std::vector<Block*> blocks, int64_t start) {
  std::ranges::stable_sort(blocks, std::greater(), &Block::bytes);
  return place(blocks, start);
}

}  // namespace

void Plan::place_buffers() {
  for (size_t index = 0; index < steps.size(); ++index) {
    for (const int id : steps[index].buffers()) {
      Block& block = buffers[id].block;
      block.first_step = std::min(block.first_step, index);
      block.last_step = index;
    }
  }

  // Packing takes quadratic time, so a very long plan is packed in sections of steps. They all use
  // the same memory, behind that of the buffers that live in more than one.
  constexpr size_t kSection = 2048;
  std::vector<std::vector<Block*>> sections(steps.size() / kSection + 1);
  std::vector<int64_t> tensor_growth(steps.size() + 1);
  for (size_t index = 0; index < steps.size(); ++index) {
    const auto* product = std::get_if<Product>(&steps[index].work);
    if (product == nullptr || !product->sums_apart) continue;
    const int64_t sums = detail::numel(product->layout.shape) * int64_t{sizeof(float)};
    tensor_growth[index] += sums;
    tensor_growth[index + 1] -= sums;
  }
  constexpr int64_t kCacheLine = 64;
  int64_t start = 0;
  for (PlanBuffer& buffer : buffers) {
    if (buffer.place == PlanBuffer::Place::External) continue;
    Block& block = buffer.block;
    block.bytes = detail::round_up(buffer.bytes(), kCacheLine);
    if (buffer.place == PlanBuffer::Place::Tensor) {
      tensor_growth[block.first_step] += buffer.bytes();
      tensor_growth[block.last_step + 1] -= buffer.bytes();
    } else if (block.first_step / kSection == block.last_step / kSection) {
      sections[block.first_step / kSection].push_back(&block);
    } else {
      block.at = std::exchange(start, start + block.bytes);
    }
  }
  for (std::vector<Block*>& section : sections)
    arena_bytes = std::max(arena_bytes, place_by_size(std::move(section), start));
  std::partial_sum(tensor_growth.begin(), tensor_growth.end(), tensor_growth.begin());
  peak_bytes = arena_bytes + std::ranges::max(tensor_growth);
}

}  // namespace stepgrad::quant
