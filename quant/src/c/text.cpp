#include "c/text.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <functional>

#include "core/fail.hpp"

namespace stepgrad::quant::c {
namespace {

constexpr size_t kLineWidth = 100;

bool is_letter(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); }
bool is_word(char c) { return is_letter(c) || (c >= '0' && c <= '9') || c == '_'; }

}  // namespace

std::string float_literal(double value) {
  // A freestanding compiler has no <math.h>.
  if (std::isnan(value)) return "(0.0f / 0.0f)";
  if (std::isinf(value)) return value < 0 ? "(-1.0f / 0.0f)" : "(1.0f / 0.0f)";
  // Unlike printf's %a, this takes no decimal point from the locale.
  std::array<char, 32> digits{};
  const double size = std::abs(static_cast<float>(value));
  char* end = std::to_chars(digits.begin(), digits.end(), size, std::chars_format::hex).ptr;
  return fmt::format("{}0x{}f", std::signbit(value) ? "-" : "", std::string(digits.data(), end));
}

void check_prefix(std::string_view caller, const std::string& prefix) {
  if (prefix.empty() || !is_letter(prefix[0]) || !std::ranges::all_of(prefix, is_word))
    detail::fail(caller, "the prefix \"{}\" is no C identifier that starts with a letter", prefix);
}

std::string with_prefix(std::string_view text, const std::string& prefix) {
  std::string filled;
  for (const char c : text) filled += c == '@' ? prefix : std::string(1, c);
  return filled;
}

std::string as_word(std::string name) {
  std::ranges::replace_if(name, std::not_fn(is_word), '_');
  return name;
}

std::string array_definition(std::string_view type, const std::string& identifier,
                             const std::vector<std::string>& items) {
  std::string text = fmt::format("\nstatic const {} {}[{}] = {{", type, identifier, items.size());
  size_t column = kLineWidth;
  for (const std::string& item : items) {
    if (column + item.size() + 2 > kLineWidth) {
      text += "\n ";
      column = 1;
    }
    text += " " + item + ",";
    column += item.size() + 2;
  }
  return text + "\n};\n";
}

}  // namespace stepgrad::quant::c
