// Places a plan's buffers, so that those never needed at the same time share memory.
#include <algorithm>
#include <utility>

#include "core/parallel.hpp"
#include "plan/blocks.hpp"
#include "plan/plan.hpp"

namespace stepgrad::quant {
namespace {

// In whole cache lines.
int64_t room(const PlanBuffer* buffer) { return detail::ceil_div(buffer->bytes(), 64) * 64; }

// Largest first, from `start` on. Returns the end of them all.
int64_t pack(std::vector<PlanBuffer*> waiting, int64_t start) {
  std::ranges::stable_sort(waiting, std::greater(), room);
  std::vector<Block> blocks(waiting.size());
  std::vector<Block*> order;
  for (size_t i = 0; i < waiting.size(); ++i) {
    blocks[i] = {room(waiting[i]), waiting[i]->first_step, waiting[i]->last_step};
    order.push_back(&blocks[i]);
  }
  const int64_t end = place(order, start);
  for (size_t i = 0; i < waiting.size(); ++i) waiting[i]->at = blocks[i].at;
  return end;
}

}  // namespace

void Plan::place_buffers() {
  for (size_t index = 0; index < steps.size(); ++index) {
    for (const int id : steps[index].buffers()) {
      buffers[id].first_step = std::min(buffers[id].first_step, index);
      buffers[id].last_step = index;
    }
  }

  // Packing takes quadratic time, so a very long plan is packed in stretches of steps. They all use
  // the same memory, behind that of the buffers that live in more than one.
  constexpr size_t kStretch = 2048;
  std::vector<std::vector<PlanBuffer*>> stretches(steps.size() / kStretch + 1);
  std::vector<int64_t> tensor_growth(steps.size() + 1);
  for (size_t index = 0; index < steps.size(); ++index) {
    const auto* product = std::get_if<Product>(&steps[index].work);
    if (product == nullptr || !product->sums_apart) continue;
    const int64_t sums = detail::numel(product->layout.shape) * int64_t{sizeof(float)};
    tensor_growth[index] += sums;
    tensor_growth[index + 1] -= sums;
  }
  int64_t start = 0;
  for (PlanBuffer& buffer : buffers) {
    if (buffer.place == PlanBuffer::Place::External) continue;
    if (buffer.place == PlanBuffer::Place::Tensor) {
      tensor_growth[buffer.first_step] += buffer.bytes();
      tensor_growth[buffer.last_step + 1] -= buffer.bytes();
    } else if (buffer.first_step / kStretch == buffer.last_step / kStretch) {
      stretches[buffer.first_step / kStretch].push_back(&buffer);
    } else {
      buffer.at = std::exchange(start, start + room(&buffer));
    }
  }
  for (std::vector<PlanBuffer*>& stretch : stretches)
    arena_bytes = std::max(arena_bytes, pack(std::move(stretch), start));
  std::partial_sum(tensor_growth.begin(), tensor_growth.end(), tensor_growth.begin());
  peak_bytes = arena_bytes + std::ranges::max(tensor_growth);
}

}  // namespace stepgrad::quant
