#pragma once

#include <filesystem>
#include <optional>

#include "datasets/names.hpp"
#include "datasets/part.hpp"

namespace datasets {

/// An array with the file, or member of an archive, that it came from.
struct Array {
  std::string source;
  stepgrad::Tensor values;
};

/// A split from images of any dtype and layout, and labels that are numbers or one-hot rows.
Part read_arrays(const Array& images, const Array& labels, Reading& reading);

/// The arrays of one split; the labels may be absent.
struct ArrayPair {
  Array images;
  Array labels;
};

/// Sorts an archive's arrays into splits by their names, or else by their shapes and order.
std::map<Split, ArrayPair> sort_archive(const std::filesystem::path& path, Notes& notes);

/// The one array of numbers in an archive.
Array only_array(const std::filesystem::path& path, Notes& notes);

}  // namespace datasets
