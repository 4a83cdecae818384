#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "data/guess/names.hpp"

namespace datasets {

/// The files of one split. Either may be absent, and a table or an archive may hold both.
struct Files {
  std::filesystem::path images;
  std::filesystem::path labels;
  bool named_otherwise = false;  ///< Than the training files.
};

struct Layout {
  std::map<SplitKind, Files> splits;
  /// The split of the file that the user named; for a folder, the one to train on.
  SplitKind main = SplitKind::None;
  /// Files of other names that may hold a split which this dataset lacks.
  std::vector<std::string> left_out = {};
};

/// The dataset in a folder, or the one that a file belongs to, by the files' names.
Layout find_layout(const std::filesystem::path& path);

/// The likely name of the file that is absent from a pair.
std::filesystem::path absent_file(const Files& files);

}  // namespace datasets
