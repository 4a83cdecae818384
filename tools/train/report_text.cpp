#include "train/report_text.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "data/encoding.hpp"

namespace train {
namespace {

std::string visible(std::string_view text) {
  std::string shown;
  while (!text.empty()) {
    const datasets::Letter letter(text);
    const bool plain = letter.is_utf8 && !letter.is_control;
    for (const char c : text.substr(0, letter.size))
      shown += plain ? std::string(1, c) : fmt::format("\\x{:02x}", static_cast<unsigned char>(c));
    text.remove_prefix(letter.size);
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
