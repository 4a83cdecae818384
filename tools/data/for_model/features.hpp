#pragma once

#include "data/for_model/intake.hpp"

namespace datasets {

/// Reads a table with one sample's features in each row, and perhaps its targets, in one pass.
Stored read_features(const std::filesystem::path& path, Intake& intake);

}  // namespace datasets
