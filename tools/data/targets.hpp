#pragma once

#include "data/feed.hpp"
#include "data/intake.hpp"

namespace datasets {

/// Decides by the model's first output whether a split's numbers are labels or real targets. Labels
/// move to `labels`, reals get that output's shape, and what has no use is dropped with a note.
void settle_targets(Stored& stored, Intake& intake);

/// The name of each of the model's classes, by its metadata or else by the labels of these splits.
/// It throws if they do not match the outputs, and is empty if there are no classes.
std::vector<std::string> settle_classes(const std::vector<const Stored*>& splits, Intake& intake);

/// Gives a feed the targets of its split; labels count only if there are classes.
void add_targets(Feed& feed, const Stored& stored, const std::vector<std::string>& classes,
                 const Intake& intake);

}  // namespace datasets
