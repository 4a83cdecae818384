#include "core/json_limits.hpp"

#include "core/fail.hpp"
#include "core/file_limits.hpp"

namespace stepgrad::detail {

// The parser's own callback could count too, but with one it takes quadratic time.
void expect_modest_json(std::string_view what, std::string_view text) {
  int64_t depth = 0;
  int64_t values = 1;
  bool quoted = false;
  for (size_t at = 0; at < text.size(); ++at) {
    const char c = text[at];
    if (c == '"') quoted = !quoted;
    if (quoted) {
      if (c == '\\') ++at;
      continue;
    }
    const bool opens = c == '[' || c == '{';
    if (c == ']' || c == '}') --depth;
    if (opens && ++depth > limits::kJsonDepth) {
      throw Error(fmt::format("{} is nested more than {} deep", what, limits::kJsonDepth));
    }
    if ((opens || c == ',') && ++values > limits::kJsonValues) {
      throw Error(fmt::format("{} has more than {} values", what, limits::kJsonValues));
    }
  }
}

}  // namespace stepgrad::detail
