#pragma once

#include <filesystem>

#include <stepgrad/core/tensor.hpp>

namespace stepgrad {

/// Reads an IDX file, MNIST's format, plain or gzipped whatever its name says.
Tensor load_idx(const std::filesystem::path& path);

}  // namespace stepgrad
