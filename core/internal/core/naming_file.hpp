#pragma once

#include <filesystem>

#include "core/fail.hpp"

namespace stepgrad::detail {

/// Returns what `body` does, and puts the path in front of the message of an Error that it throws.
template <class F>
auto naming_file(const std::filesystem::path& path, const F& body) {
  try {
    return body();
  } catch (const Error& error) {
    fail(path.string(), "{}", error.what());
  }
}

}  // namespace stepgrad::detail
