#pragma once

#include <string_view>

#include <stepgrad/core/grid.hpp>

namespace stepgrad::detail {

/// All that the library knows of one encoding.
struct FormatRow {
  std::string_view name;
  DType dtype;
  int extra_negatives = 0;  ///< How far the lowest code of a signed format lies below -highest.
  // Of the 8-bit floats only.
  float largest = 0;
  float smallest_normal = 0;
  float epsilon = 0;  ///< From 1 to the next number.
};

const FormatRow& row_of(Encoding encoding);

/// A grid without its numbers, which is enough to choose a kernel.
struct GridKind {
  static GridKind of(const Grid& grid) {
    return {grid.format, grid.granularity, grid.zero_points.defined(), grid.offsets.defined()};
  }

  /// Whether a value is (integer code - zero point) * step, which is what sums exactly.
  bool is_linear() const { return format.is_integer() && !has_offsets; }
  bool has_one_step() const { return granularity.sharing == Sharing::Tensor; }
  /// Whether one Lattice describes all codes, so that an epilogue can write them.
  bool has_one_integer_step() const { return format.is_integer() && has_one_step(); }
  /// Whether it is both: the codes that an integer product reads.
  bool suits_products() const { return is_linear() && has_one_step(); }

  Format format;
  Granularity granularity;
  bool has_zero_points = false;
  bool has_offsets = false;
};

}  // namespace stepgrad::detail
