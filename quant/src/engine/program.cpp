#include "engine/program.hpp"

#include <algorithm>
#include <map>
#include <utility>

#include "core/poison.hpp"

namespace stepgrad::quant {

using namespace detail;

int Program::add_buffer(int64_t bytes) {
  blocks_.push_back({bytes});
  return static_cast<int>(blocks_.size()) - 1;
}

int Program::add_external() { return externals_.emplace_back(add_buffer(0)); }

void Program::finish() {
  for (size_t index = 0; index < steps_.size(); ++index) {
    const Step& step = steps_[index].step;
    if (!step.info.layer.empty())
      steps_[index].path = std::make_shared<const std::string>(step.info.layer);
    for (const int buffer : step.buffers) {
      if (buffer < 0) continue;
      blocks_[buffer].first_step = std::min(blocks_[buffer].first_step, index);
      blocks_[buffer].last_step = index;
    }
  }
  place_buffers();
  schedule_releases();
}

// Packing takes quadratic time, so a very long program is packed in stretches of steps. They all
// use the same memory, behind that of the buffers that live in more than one.
void Program::place_buffers() {
  constexpr size_t kStretch = 2048;
  std::vector<std::vector<Block*>> stretches(steps_.size() / kStretch + 1);
  for (Block& block : blocks_) {
    if (block.bytes == 0 || block.first_step == SIZE_MAX) continue;
    if (block.first_step / kStretch == block.last_step / kStretch) {
      stretches[block.first_step / kStretch].push_back(&block);
    } else {
      block.offset = std::exchange(arena_bytes_, arena_bytes_ + block.room());
    }
  }
  const int64_t start = arena_bytes_;
  for (std::vector<Block*>& stretch : stretches) pack(std::move(stretch), start);
}

// Largest first, each at the lowest offset that is free for its whole life.
void Program::pack(std::vector<Block*> waiting, int64_t start) {
  std::ranges::stable_sort(waiting, std::greater(), &Block::room);
  std::vector<const Block*> placed;  // By offset.
  for (Block* block : waiting) {
    block->offset = start;
    for (const Block* other : placed) {
      const bool coexist =
          other->first_step <= block->last_step && block->first_step <= other->last_step;
      if (coexist && other->offset < block->offset + block->room()) {
        block->offset = std::max(block->offset, other->offset + other->room());
      }
    }
    placed.insert(std::ranges::upper_bound(placed, block->offset, {}, &Block::offset), block);
    arena_bytes_ = std::max(arena_bytes_, block->offset + block->room());
  }
}

void Program::schedule_releases() {
  std::map<int, size_t> last_use;
  for (size_t index = 0; index < steps_.size(); ++index) {
    for (const auto& used : steps_[index].step.tensors) last_use[used.first] = index;
  }
  for (const auto& [value, index] : last_use) steps_[index].expiring.push_back(value);
  values_ = last_use.empty() ? 0 : last_use.rbegin()->first + 1;

  std::map<int, int64_t> live;
  int64_t live_bytes = 0;
  for (const Scheduled& scheduled : steps_) {
    for (const auto& used : scheduled.step.tensors)
      live_bytes += live.insert(used).second ? used.second : 0;
    most_tensor_bytes_ = std::max(most_tensor_bytes_, live_bytes);
    for (const int value : scheduled.expiring) live_bytes -= live[value];
  }
}

void Program::run(std::span<std::byte* const> externals) const {
  const Buffer arena = allocate(arena_bytes_);
  Frame frame{std::vector<std::byte*>(blocks_.size()), Tensors(values_)};
  for (size_t i = 0; i < blocks_.size(); ++i) frame.buffers[i] = arena.get() + blocks_[i].offset;
  for (size_t i = 0; i < externals_.size(); ++i) frame.buffers[externals_[i]] = externals[i];
  // Under AddressSanitizer, a step may touch only the buffers that it has named.
  poison(arena.get(), arena_bytes_);
  const auto mark = [&](const Step& step, auto how) {
    if (!kAddressSanitizer) return;
    for (const int buffer : step.buffers) {
      if (buffer >= 0) how(frame.buffers[buffer], blocks_[buffer].bytes);
    }
  };
  for (const Scheduled& scheduled : steps_) {
    // Sharing the path without owning it keeps threads off its reference count.
    const PathScope scope(LayerPath(LayerPath(), scheduled.path.get()));
    mark(scheduled.step, unpoison);
    scheduled.step.run(frame);
    mark(scheduled.step, poison);
    for (const int value : scheduled.expiring) frame.tensors[value] = {};
  }
}

std::vector<KernelInfo> Program::kernels() const {
  std::vector<KernelInfo> list;
  for (const Scheduled& scheduled : steps_) {
    if (!scheduled.step.info.kernel.empty()) list.push_back(scheduled.step.info);
  }
  return list;
}

}  // namespace stepgrad::quant
