#pragma once

#include <string>
#include <string_view>
#include <vector>

// Users' text on the report page.
namespace train {

/// As HTML, for an element or a quoted attribute. Each byte that is not UTF-8, or belongs to a
/// control character, shows as \xNN.
std::string escaped(std::string_view text);

/// One printable line from which a shell reads these very words.
std::string shell_line(const std::vector<std::string>& words);

}  // namespace train
