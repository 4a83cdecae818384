#pragma once

#include <map>

#include "data/folder_survey.hpp"
#include "data/guess/names.hpp"
#include "data/intake.hpp"

namespace datasets {

/// The splits in a folder of pictures; it has at least one picture.
std::map<SplitKind, Stored> picture_splits(const Survey& found, Intake& intake);

}  // namespace datasets
