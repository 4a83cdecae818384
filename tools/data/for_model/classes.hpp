#pragma once

#include "data/for_model/intake.hpp"

namespace datasets {

/// The name of each of the model's classes, by its metadata or else by the labels of these splits.
/// It throws if they do not match the outputs, and is empty if there are no classes.
std::vector<std::string> settle_classes(const std::vector<const Stored*>& splits, Intake& intake);

}  // namespace datasets
