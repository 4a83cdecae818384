#pragma once

#include <algorithm>
#include <cstdlib>
#include <limits>
#include <optional>

namespace stepgrad::detail {

/// The count that an environment variable starts with, 0 if it holds none, or nothing if unset.
inline std::optional<int> count_in_environment(const char* name) {
  const char* text = std::getenv(name);
  if (text == nullptr) return std::nullopt;
  const long most = std::numeric_limits<int>::max();
  return static_cast<int>(std::clamp(std::strtol(text, nullptr, 10), 0L, most));
}

}  // namespace stepgrad::detail
