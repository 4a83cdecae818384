#pragma once

#include <optional>

#include <stepgrad/core/error.hpp>

#include "data/dataset.hpp"
#include "data/labels.hpp"

namespace datasets {

/// One split as its files have it, before the classes are numbered.
struct Part {
  std::string source;
  stepgrad::Tensor images;  ///< uint8 [N, C, H, W].
  Labels labels;
};

/// What the readers of one dataset's files share.
struct Reading {
  Options options;
  Notes notes = {};
  /// Where the training table had its labels, if no header named them.
  std::optional<bool> labels_first = {};
};

/// Thrown for images that come without labels, as a competition's test images do.
struct Unlabelled : stepgrad::Error {
  using Error::Error;
};

}  // namespace datasets
