#pragma once

#include <filesystem>

#include <stepgrad/core/state_dict.hpp>

namespace stepgrad {

/// Reads a NumPy array of reals, integers or truth values; uint16 to uint64 become int64.
Tensor load_npy(const std::filesystem::path& path);

/// Reads the arrays of a NumPy archive, compressed or not, by their names without ".npy".
StateDict load_npz(const std::filesystem::path& path);

/// Writes a NumPy array, replacing any earlier file atomically.
void save_npy(const Tensor& values, const std::filesystem::path& path);

}  // namespace stepgrad
