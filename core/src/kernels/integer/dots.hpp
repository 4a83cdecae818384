#pragma once

#include <algorithm>
#include <array>
#include <cstddef>

#include "core/kernels/chain.hpp"
#include "kernels/bands.hpp"

// The one loop behind the dense integer products, forward and backward. A lane is 32 bits: four
// bytes or two 16-bit words. A lane of unsigned inputs is multiplied with the matching lane of
// signed weights of every column, and all its products go into that column's sum.
namespace stepgrad::detail::kernels {

constexpr int64_t kLane = 4;  // Bytes.

constexpr int64_t operand_bytes(bool words) { return words ? 2 : 1; }

/// The offsets of the lanes that cover `length` bytes from each of `starts` on.
inline Shape lane_offsets(const Shape& starts, int64_t length) {
  Shape list;
  list.reserve(starts.size() * ceil_div(length, kLane));
  for (const int64_t start : starts) {
    for (int64_t at = 0; at < length; at += kLane) list.push_back(start + at);
  }
  return list;
}

/// Whether this CPU adds up products of any bytes exactly. Without VNNI, x86 adds them in pairs
/// that saturate at 16 bits.
bool multiplies_any_bytes();
/// Whether it multiplies bytes faster than floats.
bool multiplies_bytes_fast();

/// How operands up to these magnitudes are multiplied.
struct Arithmetic {
  Arithmetic(int64_t largest_input, int64_t largest_weight)
      : lanes_in_16_bits(INT16_MAX / std::max<int64_t>(2 * largest_input * largest_weight, 1)),
        words(lanes_in_16_bits == 0 && !multiplies_any_bytes()) {}

  /// Whether it goes as fast as this CPU's bytes can.
  bool is_fastest() const { return multiplies_any_bytes() || lanes_in_16_bits >= 4; }

  int64_t lanes_in_16_bits;  ///< How many may be added up before the sum must be widened.
  bool words;                ///< Whether the operands must be words.
};

/// Packed weights, as [group of columns, lane, column in the group].
struct Columns {
  /// Those from a group and a lane on.
  Columns from(int64_t group, int64_t lane = 0) const {
    return {weights + group * group_bytes + lane * kGroup * kLane, group_bytes};
  }

  const std::byte* weights;
  int64_t group_bytes;
};

/// Columns of bytes or words from int8 or int16 levels, as they lie in memory: for each column some
/// stretches of `length`, whose last lane is filled with zeros.
Buffer pack_columns(const Tensor& levels, int64_t length, bool words);

/// The arithmetic for these very weights, which are bytes. They mostly let far more lanes share 16
/// bits than their largest level alone could promise.
Arithmetic arithmetic_for(int64_t largest_input, int64_t largest_weight, const Columns& columns,
                          int64_t lanes, int64_t groups);

/// The columns that one call of `sum_dots` covers.
struct Block {
  int64_t group() const { return channel / kGroup; }
  int64_t width() const { return groups * kGroup; }

  int64_t channel;   ///< The first.
  int64_t channels;  ///< Less than the width if its last group is not whole.
  int64_t groups;
};

/// Groups of columns in nearly equal blocks, each as wide as the registers allow.
struct Blocks {
  static constexpr int64_t kMostGroups = 4;

  explicit Blocks(int64_t all_channels)
      : channels(all_channels),
        groups(ceil_div(channels, kGroup)),
        count(ceil_div(groups, kMostGroups)) {}

  Block operator[](int64_t index) const {
    const auto [first, end] = portion(groups, index, count);
    return {first * kGroup, std::min(end * kGroup, channels) - first * kGroup, end - first};
  }

  int64_t channels;
  int64_t groups;
  int64_t count;
};

/// sums[row, column] = start[column] + the sum over lanes k of inputs[corners[row] + offsets[k]] .
/// weights[k, column], which wraps around at 32 bits. As float32 it is rounded once.
struct Dots {
  static constexpr int64_t kPanel = 48;  ///< Rows that fill whole tiles of every shape.
  static constexpr int kDoubtedRows = 2;
  static constexpr std::array<uint32_t, Blocks::kMostGroups* kGroup> kNoStart = {};
  /// The floats that `sums` needs for the panels of `for_panels`.
  static int64_t room_for(int64_t rows) {
    return (rows + kLeastPanel) * Blocks::kMostGroups * kGroup;
  }

  const std::byte* inputs;
  const int64_t* corners;
  int64_t rows;
  const int64_t* offsets;
  int64_t lanes;
  Columns columns;
  int64_t groups;  ///< Those of one block.
  Results sums;    ///< Float32 or Int32, as [row, groups * kGroup].
  const uint32_t* start = kNoStart.data();
  Shortcut shortcut = {};  ///< For at most 64 rows.
};
/// Returns a bit for each row from which on the shortcut left kDoubtedRows rows' codes in doubt.
uint64_t sum_dots(const Dots& dots, const Arithmetic& arithmetic);

/// The sums for inputs that are all `code`.
void sum_constant(uint8_t code, int64_t lanes, const Columns& columns, int64_t groups,
                  const Arithmetic& arithmetic, const Results& sums);

/// The rows that go in tiles of `each`. A last tile that is not full overlaps the one before,
/// unless so few rows are left that they go singly.
constexpr int64_t tiled_rows(int64_t rows, int64_t each) {
  if (rows < each) return 0;
  return rows % each <= (each == 6 ? 2 : 1) ? rows - rows % each : rows;
}

/// The rows for a band of a dense product: what the first-level cache holds, but enough to repay
/// the reading of all weights.
inline int64_t dense_band_rows(const ConvGeometry& g) {
  constexpr int64_t kBytes = 48 << 10;
  constexpr int64_t kLeastPixels = 192;
  const int64_t row_bytes =
      g.stride.h * g.padded().w * g.in_channels + 2 * g.output().w * g.out_channels;
  return std::max(kBytes / row_bytes, ceil_div(kLeastPixels, g.output().w));
}

/// Bands::Options::multiple for a dense product. Threads that share a band each read all its
/// inputs, and otherwise each reads all weights.
inline int64_t dense_band_multiple(const Blocks& blocks, int64_t pixels, int64_t lanes,
                                   int64_t cost) {
  const int64_t threads = threads_for(cost);
  return blocks.count % threads == 0 && pixels < lanes * kLane ? 1 : threads;
}

}  // namespace stepgrad::detail::kernels
