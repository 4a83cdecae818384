#pragma once

#include <cstdint>
#include <filesystem>
#include <string>

namespace stepgrad::detail {

/// The whole content of a file, or an error that names the file and the cause.
std::string read_file(const std::filesystem::path& path);

/// The same, unpacked if it starts as gzip does.
std::string read_unpacked(const std::filesystem::path& path);

}  // namespace stepgrad::detail
