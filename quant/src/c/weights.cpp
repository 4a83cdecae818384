#include "c/weights.hpp"

#include <algorithm>
#include <numeric>

#include "core/parallel.hpp"
#include "model/packing.hpp"

namespace stepgrad::quant::c {

using detail::ceil_div;

namespace {

// MOST_CHUNK in kernels/product.h.
constexpr int64_t kMostChunk = 128;

// By channel, what must be added to the levels for them to fit their bits, signed. That is 0 unless
// the weights have zero points.
std::vector<int16_t> zeros_of(const Convolution& conv) {
  const int half = 1 << (conv.bits - 1);
  std::vector<int16_t> zeros;
  for (int64_t c = 0; c < conv.spec.geometry.out_channels; ++c) {
    const auto [least, most] = std::ranges::minmax(row_of(conv, c));
    zeros.push_back(static_cast<int16_t>(std::clamp(0, -half - least, half - 1 - most)));
  }
  return zeros;
}

template <class T>
std::vector<T> unless_all_zero(const std::vector<T>& list) {
  return std::ranges::count(list, 0) == std::ssize(list) ? std::vector<T>() : list;
}

// Within each word of the input, a tap pairs with the one half a word further on.
void pair_halves(std::span<int16_t> taps, int64_t per_word) {
  for (auto word = taps.begin(); word != taps.end(); word += per_word) {
    const std::vector<int16_t> before(word, word + per_word);
    for (int64_t i = 0; i < per_word; ++i) word[i] = before[i / 2 + i % 2 * per_word / 2];
  }
}

// The longest chunk from step `first` on within which every even channel's sum spans 12 bits.
ProductLayout::Chunk longest_chunk(Levels all, int64_t steps, int64_t first, int64_t highest) {
  std::vector<std::pair<int64_t, int64_t>> totals(all.size() / steps / 4);
  ProductLayout::Chunk chunk = {0, 0};
  while (first + chunk.steps < steps && chunk.steps < kMostChunk) {
    int64_t below = 0;
    int64_t above = 0;
    for (size_t pair = 0; pair < totals.size(); ++pair) {
      const auto [negative, positive] =
          weight_by_sign(all.subspan(2 * (2 * pair * steps + first + chunk.steps), 8));
      below = std::max(below, (totals[pair].first += negative) * highest);
      above = std::max(above, (totals[pair].second += positive) * highest);
    }
    if (below + above >= 1 << 12) break;
    chunk = {chunk.steps + 4, below};
  }
  return chunk;
}

// None if they would be so short as to cost more than the lanes save.
std::vector<ProductLayout::Chunk> lane_chunks(Levels all, int64_t steps, int64_t highest) {
  constexpr int64_t kFewestSteps = 8;
  std::vector<ProductLayout::Chunk> chunks;
  for (int64_t first = 0; first < steps; first += chunks.back().steps) {
    chunks.push_back(longest_chunk(all, steps, first, highest));
    if (chunks.back().steps == 0 || std::ssize(chunks) > ceil_div(steps, kFewestSteps)) return {};
  }
  return chunks;
}

// Four channels' levels as words of slots; the inverse of rotation_of in kernels/patches.h.
std::vector<uint32_t> slotted(Levels four, int bits, int slot) {
  const int64_t taps = std::ssize(four) / 4;
  std::vector<uint32_t> words(taps * slot / 8);
  for (int c = 0; c < 4; ++c) {
    const int rotation = slot == 4 ? c % 2 * 12 + c / 2 * 8 : c % 2 * 8;
    for (int64_t tap = 0; tap < taps; ++tap) {
      const auto weight = static_cast<uint32_t>(four[c * taps + tap] + (1 << (bits - 1)));
      words[slot == 4 ? tap / 2 : tap / 2 * 2 + c / 2] |=
          std::rotl(weight << tap % 2 * 16, rotation);
    }
  }
  return words;
}

// The inverse of widen in kernels/product.h.
void append_narrowed(std::span<const uint32_t> words, int bits, int slot,
                     std::vector<uint32_t>& to) {
  const uint32_t ones = UINT32_MAX / ((1U << slot) - 1);
  if (bits == slot) {
    to.insert(to.end(), words.begin(), words.end());
    return;
  }
  for (auto unit = words.begin(); unit != words.end(); unit += slot) {
    for (int i = 0; i < bits; ++i) {
      uint32_t word = unit[i];
      for (int j = bits; j < slot; ++j) word |= (unit[j] >> i & ones) << j;
      to.push_back(word);
    }
  }
}

// Whether a depthwise channel's sum fits the top lane, and the lanes below add up to less than half
// of its unit. Those hold parts of the same sum's terms, shifted by a tap or two.
bool fits_together(Levels levels, int together, int64_t highest) {
  const int lane = together == 3 ? 11 : 16;
  const int top = lane * (together - 1);
  const auto [negative, positive] = weight_by_sign(levels);
  const int64_t below =
      std::max(negative, positive) * highest * (together == 3 ? (1 << lane) + 1 : 1);
  return (negative + positive) * highest < int64_t{1} << (32 - top) && below < int64_t{1}
                                                                                   << (top - 1);
}

}  // namespace

Levels row_of(const Convolution& conv, int64_t channel) {
  const size_t each = conv.levels.size() / conv.spec.geometry.out_channels;
  return Levels(conv.levels).subspan(channel * each, each);
}

std::pair<int64_t, int64_t> weight_by_sign(Levels levels) {
  std::pair<int64_t, int64_t> totals;
  for (const int16_t level : levels) (level < 0 ? totals.first : totals.second) += std::abs(level);
  return totals;
}

ProductLayout::ProductLayout(const Convolution& conv, int input_slot)
    : bits(conv.bits), slot(bits <= 4 ? 4 : 8) {
  const detail::kernels::ConvGeometry& g = conv.spec.geometry;
  const auto is_whole_words = [&](int64_t elements) { return elements * input_slot % 32 == 0; };
  const Image& input = conv.input;
  by_words = input_slot > 0 && input.channel_pitch == 1 &&
             std::ranges::all_of(
                 Shape{g.in_channels / g.groups, input.first, input.row_pitch, input.column_pitch},
                 is_whole_words);
  pixels = conv.pixels();
  const int64_t unit = bits == 8 ? 2 : 4;
  steps = ceil_div(std::ssize(row_of(conv, 0)), 2 * unit) * unit;

  const std::vector<int16_t> zeros = zeros_of(conv);
  std::vector<int16_t> stored(g.out_channels * 2 * steps);
  for (int64_t c = 0; c < g.out_channels; ++c) {
    const Levels row = row_of(conv, c);
    const std::span taps = std::span(stored).subspan(c * 2 * steps, row.size());
    std::ranges::transform(row, taps.begin(), [&](int16_t level) { return level + zeros[c]; });
    if (by_words) pair_halves(taps, 32 / input_slot);
    offsets.push_back(static_cast<int32_t>(zero_code(conv.coding) *
                                           std::accumulate(row.begin(), row.end(), int64_t{0})));
  }
  stored = padded_to_fours(stored, conv, 2 * steps);
  weight_zeros = unless_all_zero(padded_to_fours(zeros, conv));
  offsets = unless_all_zero(padded_to_fours(offsets, conv));
  for (size_t first = 0; first < stored.size(); first += 8 * steps)
    append_narrowed(slotted(Levels(stored).subspan(first, 8 * steps), bits, slot), bits, slot,
                    weights);
  if (slot == 4) chunks = lane_chunks(stored, steps, highest_code(conv.coding));
}

int64_t ProductLayout::scratch_words() const {
  const int64_t seeds = std::ssize(chunks) * (1 + pixels);
  return steps * pixels + (bits < slot ? std::min(steps, kMostChunk) / 4 * slot : 0) + seeds;
}

DepthwiseLayout::DepthwiseLayout(const Convolution& conv) {
  const detail::kernels::ConvGeometry& g = conv.spec.geometry;
  for (int count = 2; count <= 3 && count <= g.kernel.h && g.dilation.h == 1; ++count) {
    bool fits = true;
    for (int64_t c = 0; c < g.out_channels; ++c)
      fits = fits && fits_together(row_of(conv, c), count, highest_code(conv.coding));
    if (fits) together = count;
  }
  const int64_t bands = ceil_div(g.kernel.h, together);
  ring = static_cast<int64_t>(
      std::bit_ceil(static_cast<uint64_t>((bands - 1) * together * g.dilation.h + 1)));
  width = (g.output().w - 1) * g.stride.w + g.reach().w;
  words = bands * g.kernel.w;

  const std::vector<int16_t> zeros = zeros_of(conv);
  std::vector<uint8_t> codes;
  for (int64_t c = 0; c < g.out_channels; ++c) {
    for (const int16_t level : row_of(conv, c))
      codes.push_back(static_cast<uint8_t>(level + zeros[c] + (1 << (conv.bits - 1))));
  }
  weights = pack(tensor(codes), conv.bits).to_vector<uint8_t>();
  weights.push_back(0);
  weight_zeros = unless_all_zero(zeros);
}

}  // namespace stepgrad::quant::c
