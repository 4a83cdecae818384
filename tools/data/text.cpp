#include "data/text.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <cmath>

#include "data/encoding.hpp"

namespace datasets {

std::string printable(std::string_view text) {
  std::string shown;
  while (!text.empty()) {
    const Letter letter(text);
    shown += letter.is_control ? " " : text.substr(0, letter.size);
    text.remove_prefix(letter.size);
  }
  return shown;
}

std::string as_utf8(std::string_view text) {
  if (composed(text)) return std::string(text);
  std::string spelled;
  for (const unsigned char c : text)
    spelled += c < 0x80 ? std::string(1, static_cast<char>(c)) : fmt::format("%{:02X}", c);
  return spelled;
}

std::string cited(std::string_view text) {
  size_t kept = std::min<size_t>(text.size(), 40);
  while (kept > 0 && kept < text.size() && (text[kept] & 0xC0) == 0x80) --kept;  // Whole letters.
  return fmt::format("\"{}{}\"", printable(as_utf8(text.substr(0, kept))),
                     kept < text.size() ? "..." : "");
}

std::string listed(const std::vector<std::string>& items, size_t most) {
  std::string list;
  for (size_t i = 0; i < std::min(items.size(), most); ++i) list += (i > 0 ? ", " : "") + items[i];
  if (items.size() > most) list += fmt::format(" and {} more", items.size() - most);
  return printable(list);
}

std::string lowered(std::string_view text) {
  std::string lower(text);
  for (char& c : lower) c = c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
  return lower;
}

std::string_view trimmed(std::string_view text) {
  const auto blank = [](char c) { return c == ' ' || c == '\t'; };
  while (!text.empty() && blank(text.front())) text.remove_prefix(1);
  while (!text.empty() && blank(text.back())) text.remove_suffix(1);
  return text;
}

bool is_among(std::string_view word, std::string_view words) {
  return word.find(' ') == word.npos &&
         fmt::format(" {} ", words).find(fmt::format(" {} ", word)) != std::string::npos;
}

std::optional<double> number(std::string_view text) {
  if (text.starts_with('+')) text.remove_prefix(1);
  const char* start = text.data();
  const char* end = start + text.size();
  double value = 0;
  const auto [stop, error] = std::from_chars(start, end, value);
  if (error != std::errc() || !std::isfinite(value)) return std::nullopt;
  if (stop == end) return value;
  if (*stop != ',' || stop + 1 == end || std::count(stop, end, ',') > 1) return std::nullopt;
  std::string pointed(text);
  pointed[stop - start] = '.';
  return number(pointed);
}

}  // namespace datasets
