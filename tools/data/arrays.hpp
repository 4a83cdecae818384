#pragma once

#include <string>

#include "data/part.hpp"

namespace datasets {

/// An array with the file, or member of an archive, that it came from.
struct Array {
  std::string source;
  stepgrad::Tensor values;
};

/// A split from images of any dtype and layout, and labels that are numbers or one-hot rows.
Part read_arrays(const Array& images, const Array& labels, Reading& reading);

/// Whether an array is a vector, or has rows of which the first is one-hot.
bool looks_like_labels(const stepgrad::Tensor& x);

}  // namespace datasets
