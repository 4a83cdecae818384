#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

namespace datasets {

/// A folder with everything below it. Only the names of its pictures are read.
struct Tree {
  std::filesystem::path path;
  std::vector<std::string> pictures = {};  ///< The names of its own, sorted.
  std::vector<Tree> folders = {};          ///< Sorted by name.
  int64_t total = 0;                       ///< The pictures in and below it.
};

/// What a walk through a folder has met.
struct Survey {
  Tree root;
  std::vector<std::string> strays = {};  ///< The first few, from the root on.
  int64_t stray_count = 0;
  int64_t data_files = 0;      ///< Strays that are named like arrays or tables.
  int64_t other_pictures = 0;  ///< Strays that are pictures in other formats.
  std::string obstacle = {};   ///< The error for what could not be walked, if anything.
};

/// Whether a name is of what operating systems, archivers and file servers leave behind.
bool is_hidden(const std::string& name);

/// Follows links, but for those that lead back up.
Survey survey(const std::filesystem::path& folder);

}  // namespace datasets
