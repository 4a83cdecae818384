#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "data/options.hpp"

// Preprocessing as flags spell it.
namespace datasets {

/// Sets the field of that name. If the text does not suit it, this returns what would.
std::optional<std::string> set_from_text(Preprocessing& preprocessing, std::string_view name,
                                         std::string_view text);

}  // namespace datasets
