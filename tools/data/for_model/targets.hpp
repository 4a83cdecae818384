#pragma once

#include "data/for_model/feed.hpp"
#include "data/for_model/intake.hpp"

namespace datasets {

/// Decides by the model's first output whether a split's numbers are labels or real targets. Labels
/// move to `labels`, reals get that output's shape, and what has no use is dropped with a note.
void settle_targets(Stored& stored, Intake& intake);

/// Gives a feed the targets of its split; labels count only if there are classes.
void add_targets(Feed& feed, const Stored& stored, const std::vector<std::string>& classes,
                 const Intake& intake);

}  // namespace datasets
