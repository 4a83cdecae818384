#pragma once

#include <string_view>

namespace stepgrad::detail {

/// Throws if JSON is nested too deeply or has too many values to be parsed. `what` names the text.
void expect_modest_json(std::string_view what, std::string_view text);

}  // namespace stepgrad::detail
