#pragma once

#include <filesystem>

#include "data/splits.hpp"

namespace datasets {

/// Sorts an archive's arrays into splits by their names, or else by their shapes and order. Each
/// split has one array of samples.
Splits guess_splits(const Archive& archive, Notes& notes);

/// The one array of numbers in an archive.
Array only_array(const std::filesystem::path& path, Notes& notes);

}  // namespace datasets
