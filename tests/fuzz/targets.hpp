#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace stepgrad::fuzz {

/// The contents of files.
using Files = std::vector<std::string>;

/// A reader of files. libFuzzer and the seeded mutation test both serve every one of `targets`.
struct Target {
  std::string name;
  /// Small valid files, from which mutation starts.
  Files (*seeds)();
  /// Reads a file and uses what it holds. It may throw Error, and nothing else.
  void (*read)(const std::filesystem::path& path);

  /// Whether a file of this content is read without an Error.
  bool accepts(std::string_view content) const;
};

const std::vector<Target>& targets();

/// A path in a directory that is removed when the process ends.
std::filesystem::path temporary(const std::string& name);

}  // namespace stepgrad::fuzz
