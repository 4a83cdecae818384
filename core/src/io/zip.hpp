#pragma once

#include <functional>

#include "core/input_file.hpp"

namespace stepgrad::detail {

/// Hands each member of a zip archive to `visit`. One that is read to its end has its size and
/// checksum checked. Errors name the member.
void read_zip(const std::filesystem::path& path,
              const std::function<void(const std::string& name, Input& content)>& visit);

}  // namespace stepgrad::detail
