#pragma once

#include <array>

#include "core/kernels/chain.hpp"

// Winograd's F(4, 3) along the rows, for kernels three wide at stride 1: four outputs from six
// products instead of twelve. With 4 bits, the transformed inputs and weights still fit bytes, and
// with more they fit words. The fractions all wait for one exact division at the end. So the sums
// are those of the definition.
//
//   inputs  t = B d, for six pixels d    weights u = G g       24 y = A (sums of t * u)
//   B = 4  0 -5  0  1  0                 G = 1  0  0           A = 6 -4 -4  1  1  0
//       0 -4 -4  1  1  0                     1  1  1               0 -4  4  2 -2  0
//       0  4 -4 -1  1  0                     1 -1  1               0 -4 -4  4  4  0
//       0 -2 -1  2  1  0                     1  2  4               0 -4  4  8 -8 24
//       0  2 -1 -2  1  0                     1 -2  4
//       0  4  0 -5  0  1                     0  0  1
namespace stepgrad::detail::kernels {

constexpr int64_t kPoints = 6;
constexpr int64_t kOutputs = 4;  ///< Of a tile.

/// Of each row of B, what the negative and the positive entries come to, and of G the magnitudes.
constexpr std::array<int, kPoints> kBelow = {5, 8, 5, 3, 3, 5};
constexpr std::array<int, kPoints> kAbove = {5, 2, 5, 3, 3, 5};
constexpr std::array<int, kPoints> kWeightGrowth = {1, 3, 3, 7, 7, 1};

/// A staged band, whose rows are `tiles` * kOutputs + 2 pixels long.
struct RowsOfTiles {
  int64_t rows;
  int64_t tiles;
  int64_t channels;
  int top;  ///< The highest code. Each t is raised by kBelow times that, so none is negative.
  bool words;
};

/// The sums of some tiles, as [point, tile, column].
struct PointSums {
  const uint32_t* sums;
  int64_t point_stride;
  int64_t columns;
  int64_t first;  ///< Of the band's tiles.
  int64_t count;
  int64_t width;  ///< Of the output.
};

/// To [row, tile, point, channel].
void transform_inputs(const std::byte* staged, const RowsOfTiles& band, std::byte* to);
/// From [row, 3, channel] to [point, row, channel].
void transform_weights(const Numbers& levels, int64_t rows, int64_t channels, void* to);
/// To [pixel of the band, column], in the shortcut's sums if it has any.
void transform_sums(const PointSums& from, float* sums, const Shortcut& shortcut);

}  // namespace stepgrad::detail::kernels
