#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace datasets {

/// Text from a file, made unable to steer a terminal or break a line.
std::string printable(std::string_view text);
/// Text in another encoding gets its bytes above 127 spelled out, as in "caf%E9".
std::string as_utf8(std::string_view text);
/// The start of any text, printable and in quotes, for a message.
std::string cited(std::string_view text);
/// The first few items with commas between them, and a count of the rest.
std::string listed(const std::vector<std::string>& items, size_t most = 12);
/// With A to Z in lower case.
std::string lowered(std::string_view text);
/// Without spaces and tabs at its ends.
std::string_view trimmed(std::string_view text);
/// Whether `word` is in a list that has a space between its words.
bool is_among(std::string_view word, std::string_view words);

/// The finite number that all of `text` spells, with a decimal point or comma.
std::optional<double> number(std::string_view text);
inline bool is_number(std::string_view text) { return number(text).has_value(); }

}  // namespace datasets
