#pragma once

#include <cstddef>
#include <cstdint>

// What a dataset may hold, beyond core's limits for files. docs/datasets.md lists the same.
namespace datasets::limits {

inline constexpr size_t kLineBytes = size_t{64} << 20;
inline constexpr size_t kColumns = 2'000'000;
inline constexpr size_t kRows = 20'000'000;
/// The table must start within so many lines that are not blank.
inline constexpr size_t kHeadLines = 100;
inline constexpr size_t kClasses = 100'000;
inline constexpr size_t kLabelBytes = 200;
/// The files and folders in a folder of pictures, how deep they lie, and how often links may lead
/// to one folder.
inline constexpr size_t kFiles = 20'000'000;
inline constexpr size_t kDepth = 32;
inline constexpr int kVisits = 8;
/// A split of more values is not read ahead to be ordered by its content.
inline constexpr int64_t kOrderedValues = int64_t{1} << 30;

}  // namespace datasets::limits
