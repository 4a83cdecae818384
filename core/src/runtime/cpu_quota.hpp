#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>

namespace stepgrad::detail {

/// The CPUs that the process's control groups let it keep busy, rounded up; nothing if they set no
/// limit. `root` is the folder that holds proc/ and sys/.
std::optional<int64_t> cpu_quota(const std::filesystem::path& root = "/");

}  // namespace stepgrad::detail
