#pragma once

#include <string>

#include <stepgrad/core/pair.hpp>

#include "quant/preprocessing.hpp"

namespace datasets {

/// What a user can settle where the files leave it open. Zero or empty leaves it to the files.
struct Options {
  stepgrad::Pair image_size = 0;  ///< Of images that are stored as rows of pixels.
  std::string label_column = {};  ///< A name, a number from 1, "first" or "last".
  double pixel_max = 0;           ///< The value of white.
};

using stepgrad::detail::Normalizer;
using stepgrad::detail::Preprocessing;

}  // namespace datasets
