#include "core/text_table.hpp"

#include <fmt/format.h>

#include <algorithm>

namespace stepgrad::detail {

std::string text_table(const TextRows& rows, const std::vector<Align>& columns) {
  std::vector<size_t> widths(columns.size());
  for (const auto& row : rows) {
    for (size_t i = 0; i < widths.size(); ++i) widths[i] = std::max(widths[i], row.at(i).size());
  }
  std::string text;
  for (const auto& row : rows) {
    for (size_t i = 0; i < widths.size(); ++i) {
      text += columns[i] == Align::Left ? fmt::format("{:<{}}  ", row[i], widths[i])
                                        : fmt::format("{:>{}}  ", row[i], widths[i]);
    }
    text.erase(text.find_last_not_of(' ') + 1);
    text += '\n';
  }
  return text;
}

}  // namespace stepgrad::detail
