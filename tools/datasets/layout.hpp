#pragma once

#include <filesystem>
#include <map>

#include "datasets/names.hpp"

namespace datasets {

/// The files of one split. Either may be absent, and a table or an archive may hold both.
struct Files {
  std::filesystem::path images;
  std::filesystem::path labels;
};

struct Layout {
  std::map<Split, Files> splits;
  /// The split of the file that the user named; for a folder, the one to train on.
  Split main = Split::None;
};

/// The dataset in a folder, or the one that a file belongs to, by the files' names.
Layout find_layout(const std::filesystem::path& path);

/// The likely name of the file that is absent from a pair.
std::filesystem::path absent_file(const Files& files);

}  // namespace datasets
