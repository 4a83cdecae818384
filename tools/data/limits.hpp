#pragma once

#include <cstddef>

// What a dataset may hold, beyond core's limits for files. docs/datasets.md lists the same.
namespace datasets::limits {

constexpr size_t kLineBytes = size_t{64} << 20;
constexpr size_t kColumns = 2'000'000;
constexpr size_t kRows = 20'000'000;
/// The table must start within so many lines that are not blank.
constexpr size_t kHeadLines = 100;
constexpr size_t kClasses = 100'000;
constexpr size_t kLabelBytes = 200;

}  // namespace datasets::limits
