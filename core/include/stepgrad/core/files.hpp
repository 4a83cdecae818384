#pragma once

#include <filesystem>
#include <string_view>

namespace stepgrad {

/// Replaces a file atomically: after a crash or a full disk it holds the old content or the new.
void write_file(const std::filesystem::path& path, std::string_view content);

}  // namespace stepgrad
