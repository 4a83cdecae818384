#pragma once

#include <string>

#include "data/part.hpp"

namespace datasets {

/// An array with the file, or member of an archive, that it came from.
struct Array {
  std::string source;
  stepgrad::Tensor values;
};

/// Pixels of any dtype as 256 levels, by the value of white that is given or guessed.
stepgrad::Tensor as_bytes(const Array& images, Reading& reading);
/// The same as [N, C, H, W], from any layout.
stepgrad::Tensor images_of(const Array& images, Reading& reading);
/// From numbers or one-hot rows; messages call a sample by the `unit`.
Labels labels_of(const Array& array, const std::string& unit);

/// A split from images of any dtype and layout, and labels that are numbers or one-hot rows.
Part read_arrays(const Array& images, const Array& labels, Reading& reading);

/// Whether each of one or more samples is one 1 among zeros.
bool is_one_hot(const stepgrad::Tensor& x);
/// Whether an array is a vector, or has rows of which the first is one-hot.
bool looks_like_labels(const stepgrad::Tensor& x);

}  // namespace datasets
