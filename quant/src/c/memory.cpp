// Plans the arena. Most steps go through their input once, from its start, so their result may
// begin a little before it and overwrite what has been read.
#include "c/memory.hpp"

#include <algorithm>

#include "core/packed_size.hpp"
#include "core/parallel.hpp"
#include "plan/blocks.hpp"

namespace stepgrad::quant::c {

using detail::ceil_div;
using detail::packed_size;

namespace {

constexpr int64_t kAlignment = 8;
constexpr int64_t kAnyLead = int64_t{1} << 40;

int64_t aligned(int64_t bytes) { return detail::round_up(bytes, kAlignment); }

// Kernels read pixels of whole words fastest.
int slot_of(const Buffer& buffer, bool tight) {
  auto slot = static_cast<int>(std::bit_ceil(static_cast<unsigned>(buffer.bits)));
  while (!tight && slot < 8 && buffer.channels * slot % 32 != 0) slot *= 2;
  return slot;
}

// How far before its input a step's result may start, in bytes.
class Leads {
 public:
  using Bounds = std::optional<std::pair<int64_t, int64_t>>;

  Leads(const Buffer& input, int input_slot, const Buffer& output, int output_slot)
      : input_(input), output_(output), input_slot_(input_slot), output_slot_(output_slot) {}

  Bounds operator()(const Convolution& conv) const {
    if (output_slot_ == kSumBits) return std::nullopt;
    if (conv.is_depthwise) return in_place(conv);
    const detail::kernels::ConvGeometry& g = conv.spec.geometry;
    const int64_t scale = conv.pools ? 2 : 1;
    const auto starts = [&](int64_t Pair::*axis) {
      Shape list(g.output().*axis / scale);
      for (int64_t i = 0; i < std::ssize(list); ++i) {
        const int64_t start = i * scale * g.stride.*axis - g.pad_begin.*axis;
        list[i] = std::max<int64_t>(start, 0) / conv.spec.spacing.*axis;
      }
      return list;
    };
    // A pass writes up to four pixels. With one group, it has read all that it needs by then.
    const int64_t together = conv.pools ? 1 : conv.pixels();
    return by_pixels(conv.input, starts(&Pair::h), starts(&Pair::w), together, g.groups == 1);
  }

  Bounds operator()(const Pooling& pooling) const {
    const auto starts = [](const Pooling::Axis& axis) {
      Shape list;
      for (const detail::kernels::Window& window : axis.windows) list.push_back(window.begin);
      return list;
    };
    return by_pixels(pooling.input, starts(pooling.rows), starts(pooling.columns), 1, false);
  }

  Bounds operator()(const Join& /*join*/) const { return by_elements(); }
  Bounds operator()(const Copy& copy) const { return copy.in_order ? by_elements() : std::nullopt; }

 private:
  Bounds by_elements() const {
    if (input_.elements != output_.elements) return std::nullopt;
    const int growth = std::max(output_slot_ - input_slot_, 0);
    return std::pair(aligned(packed_size(output_.elements, growth)), kAnyLead);
  }

  // The first input position of each output row and column gives the first element that is read.
  Bounds by_pixels(const Image& image, const Shape& rows, const Shape& columns, int64_t together,
                   bool reads_first) const {
    const int64_t pixels = std::ssize(rows) * std::ssize(columns);
    int64_t needed = kAnyLead;  // The first byte that the passes from this one on read.
    int64_t lead = 0;
    for (int64_t pass = ceil_div(pixels, together) - 1; pass >= 0; --pass) {
      const int64_t later = needed;
      const int64_t end = std::min((pass + 1) * together, pixels);
      for (int64_t pixel = pass * together; pixel < end; ++pixel) {
        const int64_t element = image.first + rows[pixel / std::ssize(columns)] * image.row_pitch +
                                columns[pixel % std::ssize(columns)] * image.column_pitch;
        needed = std::min(needed, element * input_slot_ / 8);
      }
      const int64_t written = packed_size(output_.elements / pixels * end, output_slot_);
      lead = std::max(lead, written - (reads_first ? later : needed));
    }
    return std::pair(aligned(lead), kAnyLead);
  }

  // A depthwise layer goes channel by channel, so each must stay in its own bits, and each row of
  // results within the rows that have been unpacked.
  Bounds in_place(const Convolution& conv) const {
    const detail::kernels::ConvGeometry& g = conv.spec.geometry;
    const bool lies_alike = input_slot_ == output_slot_ && g.in_channels == g.out_channels &&
                            conv.input.is_dense(g.in_channels, g.input);
    if (!lies_alike) return std::nullopt;
    for (int64_t y = 0; y < g.output().h; ++y) {
      const int64_t unpacked = y * g.stride.h + g.reach().h - g.pad_begin.h;
      if (unpacked < g.input.h && (y + 1) * g.output().w > unpacked * g.input.w)
        return std::nullopt;
    }
    return std::pair(0, 0);
  }

  const Buffer& input_;
  const Buffer& output_;
  int input_slot_;
  int output_slot_;
};

// Lays out the weights, and returns the words of scratch that the step needs.
int64_t add_layout(const Step& step, Memory& memory) {
  auto& layout = memory.layouts.emplace_back();
  const auto* conv = std::get_if<Convolution>(&step.work);
  if (conv == nullptr) return 0;
  if (conv->is_depthwise) return layout.emplace<DepthwiseLayout>(*conv).scratch_words();
  // The caller's bytes need not be aligned.
  const int slot = step.inputs[0] == kInput ? 0 : memory.slots[step.inputs[0]];
  return layout.emplace<ProductLayout>(*conv, slot).scratch_words();
}

// No order is always best: from the last step back suits a chain whose results creep forward.
int64_t place_in_best_order(const std::vector<Block*>& blocks) {
  std::vector<std::vector<Block*>> orders(3, blocks);
  std::ranges::stable_sort(orders[0], std::greater(), &Block::bytes);
  std::ranges::stable_sort(orders[1], std::greater(), &Block::last_step);
  std::ranges::stable_sort(orders[2], std::greater(), [](const Block* block) {
    return std::pair(block->first_step < block->last_step, block->first_step);
  });
  return place(
      std::ranges::min(orders, {}, [](const std::vector<Block*>& order) { return place(order); }));
}

Memory arranged(const Program& program, const std::vector<int>& slots) {
  Memory memory{.slots = slots};
  const size_t count = program.buffers.size();
  std::vector<Block> blocks(count + program.steps.size());
  for (size_t index = 0; index < program.steps.size(); ++index) {
    const Step& step = program.steps[index];
    blocks[count + index] = {aligned(4 * add_layout(step, memory)), index, index};
    for (const int input : step.inputs) blocks[input].last_step = index;
    Block& output = blocks[step.output];
    output = {aligned(packed_size(program.buffers[step.output].elements, slots[step.output])),
              std::min(output.first_step, index), index};
  }
  for (size_t index = 0; index < program.steps.size(); ++index) {
    const Step& step = program.steps[index];
    for (const int input : step.inputs) {
      const auto* join = std::get_if<Join>(&step.work);
      const bool reads_twice = std::ranges::count(step.inputs, input) > 1 ||
                               (join != nullptr && input == step.inputs[1] &&
                                join->repeats.count != program.buffers[input].elements);
      if (blocks[input].last_step != index || reads_twice) continue;
      const Leads leads(program.buffers[input], slots[input], program.buffers[step.output],
                        slots[step.output]);
      if (const Leads::Bounds lead = std::visit(leads, step.work))
        blocks[step.output].overlaps.push_back({&blocks[input], lead->first, lead->second});
    }
  }

  blocks[program.output].bytes = 0;
  std::vector<Block*> in_arena;
  for (Block& block : blocks) {
    if (block.bytes > 0) in_arena.push_back(&block);
  }
  memory.arena_bytes = std::max(place_in_best_order(in_arena), kAlignment);
  for (size_t i = 0; i < blocks.size(); ++i)
    (i < count ? memory.offsets : memory.scratch).push_back(blocks[i].at);
  return memory;
}

}  // namespace

Memory Memory::of(const Program& program) {
  const auto slots = [&](bool tight) {
    std::vector<int> list;
    list.reserve(program.buffers.size());
    for (const Buffer& buffer : program.buffers) list.push_back(slot_of(buffer, tight));
    list[kInput] = 8;
    return list;
  };
  Memory fast = arranged(program, slots(false));
  if (slots(true) == fast.slots) return fast;
  Memory tight = arranged(program, slots(true));
  return tight.arena_bytes < fast.arena_bytes ? tight : fast;
}

}  // namespace stepgrad::quant::c
