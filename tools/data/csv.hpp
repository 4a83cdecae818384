#pragma once

#include <filesystem>

#include "data/part.hpp"

namespace datasets {

/// Reads a table with a label and an image's pixels in each row, in one pass.
Part read_csv(const std::filesystem::path& path, Reading& reading);

}  // namespace datasets
