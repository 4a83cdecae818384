#pragma once

#include "data/csv_head.hpp"
#include "data/for_model/intake.hpp"

namespace datasets {

/// Finds any header of a table of features, and drops what stands above the first row.
Heading take_feature_heading(Head& head, const std::string& file, Intake& intake);

}  // namespace datasets
