#pragma once

#include <filesystem>
#include <map>
#include <string>

#include <stepgrad/core/state_dict.hpp>

namespace stepgrad::detail {

/// For each array whose dtype no tensor has, such as text, the cause.
using SkippedArrays = std::map<std::string, std::string>;

/// As `load_npz`, but with `skipped` it lists such arrays there instead of failing.
StateDict read_npz(const std::filesystem::path& path, SkippedArrays* skipped);

/// Writes arrays as `numpy.savez` does, atomically; the same arrays give the same bytes. Each key
/// becomes the name of a member, so it must be fit for a file.
void write_npz(const std::filesystem::path& path, const std::map<std::string, Tensor>& arrays);

}  // namespace stepgrad::detail
