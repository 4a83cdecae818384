#include "train/report_text.hpp"

#include <fmt/format.h>
#include <utf8proc.h>

#include <algorithm>

namespace train {
namespace {

// Neither a control, nor a break of the line, nor what reorders the text around it.
bool is_printable(utf8proc_int32_t letter) {
  const utf8proc_category_t category = utf8proc_category(letter);
  const bool reorders =
      (letter >= 0x202A && letter <= 0x202E) || (letter >= 0x2066 && letter <= 0x2069);
  return !reorders && category != UTF8PROC_CATEGORY_CC && category != UTF8PROC_CATEGORY_ZL &&
         category != UTF8PROC_CATEGORY_ZP;
}

std::string visible(std::string_view text) {
  std::string shown;
  while (!text.empty()) {
    utf8proc_int32_t letter = 0;
    const utf8proc_ssize_t size = utf8proc_iterate(
        reinterpret_cast<const utf8proc_uint8_t*>(text.data()), std::ssize(text), &letter);
    // Of a letter that is refused, the other bytes are not UTF-8 alone, and so are refused too.
    const bool keeps = size > 0 && is_printable(letter);
    shown += keeps ? std::string(text.substr(0, size))
                   : fmt::format("\\x{:02x}", static_cast<unsigned char>(text[0]));
    text.remove_prefix(keeps ? size : 1);
  }
  return shown;
}

std::string replaced(std::string_view text, char letter, std::string_view by) {
  std::string result;
  for (const char& c : text) result += c == letter ? by : std::string_view(&c, 1);
  return result;
}

std::string shell_word(const std::string& word) {
  const auto is_plain = [](char c) {
    return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') ||
           std::string_view("+,-./:=@_").find(c) != std::string_view::npos;
  };
  if (!word.empty() && std::ranges::all_of(word, is_plain)) return word;
  if (visible(word) == word) return "'" + replaced(word, '\'', R"('\'')") + "'";
  return "$'" + visible(replaced(replaced(word, '\\', R"(\\)"), '\'', R"(\')")) + "'";
}

}  // namespace

std::string escaped(std::string_view text) {
  std::string safe;
  for (const char letter : visible(text)) {
    const bool special = std::string_view("&<>\"'").find(letter) != std::string_view::npos;
    safe += special ? fmt::format("&#{};", static_cast<int>(letter)) : std::string(1, letter);
  }
  return safe;
}

std::string shell_line(const std::vector<std::string>& words) {
  std::string line;
  for (const std::string& word : words) line += (line.empty() ? "" : " ") + shell_word(word);
  return line;
}

}  // namespace train
