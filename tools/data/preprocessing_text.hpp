#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "data/options.hpp"

// Preprocessing as flags and model files spell it.
namespace datasets {

/// Sets the field of that name. If the text does not suit it, this returns what would.
std::optional<std::string> set_from_text(Preprocessing& preprocessing, std::string_view name,
                                         std::string_view text);

/// Such as "divisor=255 mean=0.5,0.4,0.3 std=0.25 resize=256"; the divisor is always there.
std::string record_of(const Preprocessing& preprocessing);

/// The reverse; it throws if the text is no such record.
Preprocessing parse_record(std::string_view record);

}  // namespace datasets
