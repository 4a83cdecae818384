#pragma once

#include <optional>

#include "data/guess/archive.hpp"
#include "data/guess/layout.hpp"

namespace datasets {

/// The splits that a path leads to, each read when it is asked for.
class Source {
 public:
  Source(const std::filesystem::path& path, Reading& reading);

  /// The file that the user named, or else the images to train on.
  Part main();
  /// The test images, or else the validation images, if there are any with labels besides `main`.
  std::optional<Part> test();
  /// Whether `main` is all that the path names, so that `test` would come from files beside it.
  bool names_main() const { return is_file_ && archive_.size() < 2; }

 private:
  Part read(Split split);

  Reading& reading_;
  Layout layout_;
  bool is_file_;
  std::map<Split, ArrayPair> archive_;  ///< Of the main file, if that is an archive.
};

}  // namespace datasets
