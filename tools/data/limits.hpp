#pragma once

#include <cstddef>

// What a dataset may hold, beyond core's limits for files. docs/datasets.md lists the same.
namespace datasets::limits {

inline constexpr size_t kLineBytes = size_t{64} << 20;
inline constexpr size_t kColumns = 2'000'000;
inline constexpr size_t kRows = 20'000'000;
/// The table must start within so many lines that are not blank.
inline constexpr size_t kHeadLines = 100;
inline constexpr size_t kClasses = 100'000;
inline constexpr size_t kLabelBytes = 200;
inline constexpr int kResize = 16'384;

}  // namespace datasets::limits
