#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "core/npz.hpp"
#include "data/arrays.hpp"
#include "data/guess/names.hpp"
#include "data/text.hpp"

namespace datasets {

/// Where one split is: in a table that has not been read yet, or in arrays.
struct Found {
  std::filesystem::path table = {};
  std::vector<Array> inputs = {};
  Array targets = {};               ///< Its values may be undefined.
  std::string no_labels_file = {};  ///< For an array that is alone in a file, the words for that.
};
using Splits = std::map<SplitKind, Found>;

/// What an .npz file holds.
struct Archive {
  explicit Archive(const std::filesystem::path& path)
      : file(path.string()), arrays(stepgrad::detail::read_npz(path, &skipped)) {}

  /// An array's name in messages.
  std::string source_of(const std::string& key) const { return file + " (" + printable(key) + ")"; }
  Array member(const std::string& key) const { return {source_of(key), arrays.at(key)}; }

  std::string file;
  stepgrad::detail::SkippedArrays skipped;
  stepgrad::StateDict arrays;
};

}  // namespace datasets
