#pragma once

#include <optional>
#include <string>
#include <vector>

#include <stepgrad/core/pair.hpp>

namespace datasets {

/// What a user can settle where the files leave it open. Zero or empty leaves it to the files.
struct Options {
  stepgrad::Pair image_size = 0;  ///< Of images that are stored as rows of pixels.
  std::string label_column = {};  ///< A name, a number from 1, "first" or "last".
  double pixel_max = 0;           ///< The value of white.
};

/// The flags that say how stored values become a model's: (x / divisor - mean) / std.
struct Preprocessing {
  std::optional<double> divisor = {};
  std::vector<double> mean = {};  ///< Empty, one number, or one for each channel; `std` likewise.
  std::vector<double> std = {};
  std::optional<int64_t> resize = {};  ///< The length of a picture's shorter side before the cut.
};

}  // namespace datasets
