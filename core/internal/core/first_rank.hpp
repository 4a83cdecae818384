#pragma once

#include <filesystem>
#include <functional>

namespace stepgrad::detail {

/// Calls `write` on rank 0, and makes the others wait for it: they might otherwise read the old
/// file, or end the job while this one is written. If it fails, all throw. Collective.
void write_on_first_rank(const std::filesystem::path& path, const std::function<void()>& write);

}  // namespace stepgrad::detail
