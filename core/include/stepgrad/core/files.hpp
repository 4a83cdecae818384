#pragma once

#include <filesystem>
#include <string_view>

#include <stepgrad/core/tensor.hpp>

namespace stepgrad {

/// Replaces a file atomically: after a crash or a full disk it holds the old content or the new.
void write_file(const std::filesystem::path& path, std::string_view content);

/// Reads an IDX file, MNIST's format, plain or gzipped whatever its name says.
Tensor load_idx(const std::filesystem::path& path);

}  // namespace stepgrad
