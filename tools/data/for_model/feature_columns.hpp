#pragma once

#include "data/csv_head.hpp"
#include "data/for_model/intake.hpp"

namespace datasets {

/// What the columns of a table of features mean; they count from 0.
struct FeatureColumns {
  Heading heading;
  std::vector<size_t> features = {};
  std::vector<size_t> targets = {};
  bool text_labels = false;  ///< Whether the one column of targets may hold words.
  /// Whether `features` has one column too many, since its first or its last holds the labels.
  bool open_end = false;
};

/// Drops what stands above the first row, and tells the columns by their names, their cells and
/// the sizes of the model's input and output.
FeatureColumns take_feature_columns(Head& head, const std::string& file, Intake& intake);

}  // namespace datasets
