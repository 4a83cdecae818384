#pragma once

#include <map>

#include "data/for_model/folder_survey.hpp"
#include "data/for_model/intake.hpp"
#include "data/guess/names.hpp"

namespace datasets {

/// The splits in a folder of pictures; it has at least one picture.
std::map<SplitKind, Stored> picture_splits(const Survey& found, Intake& intake);

}  // namespace datasets
