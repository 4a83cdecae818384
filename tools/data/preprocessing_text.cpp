#include "data/preprocessing_text.hpp"

#include "data/csv_lines.hpp"
#include "data/text.hpp"

namespace datasets {
namespace {

// Empty unless all are numbers. Brackets are what Python prints around them.
std::vector<double> numbers_of(std::string_view text) {
  if (text.size() > 2 && (text[0] == '[' || text[0] == '(') &&
      (text.back() == ']' || text.back() == ')')) {
    text = text.substr(1, text.size() - 2);
  }
  Cells cells;
  if (!split(text, ',', cells)) return {};
  std::vector<double> numbers;
  for (const std::string_view cell : cells) {
    const std::optional<double> value = number(cell);
    if (!value) return {};
    numbers.push_back(*value);
  }
  return numbers;
}

}  // namespace

std::optional<std::string> set_from_text(Preprocessing& preprocessing, std::string_view name,
                                         std::string_view text) {
  return preprocessing.set(name, numbers_of(text));
}

}  // namespace datasets
