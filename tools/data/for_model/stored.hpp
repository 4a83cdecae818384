#pragma once

#include "data/for_model/intake.hpp"

namespace datasets {

/// The splits of a path that a command needs. Their arrays fit the model's inputs, and their
/// targets are settled.
struct StoredSplits {
  std::optional<Stored> main;  ///< What there is to train on, or all that the path names.
  std::optional<Stored> test;
};

/// Which splits to read. With `Test`, `main` is there if there is no test split, or if its labels
/// are needed to name the classes.
enum class Wanted : uint8_t { Main, Test, Both };

StoredSplits read_stored(const std::filesystem::path& path, Wanted wanted, Intake& intake);

}  // namespace datasets
