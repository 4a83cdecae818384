#pragma once

#include <functional>

#include "data/guess/layout.hpp"
#include "data/splits.hpp"

namespace datasets {

/// The splits that a path leads to, each read when it is asked for.
class Source {
 public:
  /// Gives at least one split, or throws.
  using Sorter = std::function<Splits(const Archive&)>;
  Source(const std::filesystem::path& path, Notes& notes, Sorter sorter);

  /// The file that the user named, or else the samples to train on.
  Found main();
  /// Gives `take` the test split besides `main`, if there is one. If there is none, or `take`
  /// throws Unlabelled, it tries the validation split.
  void offer_tests(const std::function<void(const Found&)>& take);
  /// Whether `main` is all that the path names, so that tests would come from files beside it.
  bool names_main() const { return is_file_ && archive_.size() < 2; }

 private:
  Found find(SplitKind split);

  Notes& notes_;
  Sorter sorter_;
  Layout layout_;
  bool is_file_;
  Splits archive_;  ///< Of the main file, if that is an archive.
};

}  // namespace datasets
