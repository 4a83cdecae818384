#pragma once

#include <string_view>

namespace stepgrad {

/// The library's version, as "major.minor.patch".
std::string_view version();

}  // namespace stepgrad
