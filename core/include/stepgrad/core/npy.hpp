#pragma once

#include <filesystem>

#include <stepgrad/core/tensor.hpp>

namespace stepgrad {

/// Reads a NumPy array of reals, integers or truth values; uint16 to uint64 become int64.
Tensor load_npy(const std::filesystem::path& path);

/// Writes a NumPy array, replacing any earlier file atomically.
void save_npy(const Tensor& values, const std::filesystem::path& path);

}  // namespace stepgrad
