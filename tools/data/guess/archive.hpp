#pragma once

#include <filesystem>
#include <map>

#include "core/npz.hpp"
#include "data/arrays.hpp"
#include "data/guess/names.hpp"

namespace datasets {

/// The arrays of one split; the labels may be absent.
struct ArrayPair {
  Array images;
  Array labels;
};

/// Sorts an archive's arrays into splits by their names, or else by their shapes and order.
std::map<SplitKind, ArrayPair> sort_archive(const std::string& file,
                                            const stepgrad::StateDict& archive,
                                            const stepgrad::detail::SkippedArrays& skipped,
                                            Notes& notes);

/// The one array of numbers in an archive.
Array only_array(const std::filesystem::path& path, Notes& notes);

}  // namespace datasets
