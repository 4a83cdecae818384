#include "data/guess/csv_columns.hpp"

#include <algorithm>
#include <cmath>
#include <map>

#include "core/fail.hpp"
#include "data/guess/pixels.hpp"
#include "data/text.hpp"

using namespace stepgrad;
using detail::fail;

namespace datasets {
namespace {

using Indices = std::vector<size_t>;

// A name such as "pixel12" or "3x7", as its pattern ("pixel#", "#x#") and its numbers.
struct Numbered {
  std::string pattern;
  std::vector<int64_t> numbers;
};

Numbered numbered(std::string_view name) {
  Numbered parts;
  bool within = false;
  for (const char c : lowered(name.substr(0, 100))) {
    const bool digit = c >= '0' && c <= '9';
    if (digit && !within) parts.numbers.push_back(0);
    if (digit) parts.numbers.back() = std::min<int64_t>(10 * parts.numbers.back() + c - '0', 1e9);
    if (!digit || !within) parts.pattern += digit ? '#' : c;
    within = digit;
  }
  return parts;
}

// All columns but those that number the rows.
Indices data_columns(const std::vector<std::string>& names, bool named, bool first_counts,
                     const Options& options) {
  const int64_t count = std::ssize(names);
  const bool indexed = !named && first_counts && !fitting_size(count - 1, options) &&
                       fitting_size(count - 2, options);
  Indices columns;
  for (size_t i = indexed ? 1 : 0; i < names.size(); ++i) {
    if (!named || !names_row_numbers(names[i])) columns.push_back(i);
  }
  return columns;
}

std::optional<size_t> named_label_column(const std::vector<std::string>& names, const Indices& data,
                                         const std::string& where, const Options& options) {
  const std::string& given = options.label_column;
  Indices found;
  for (size_t i = 0; i < names.size(); ++i) {
    if (names_labels(names[i], options)) found.push_back(i);
  }
  if (found.size() > 1) refuse_label_choice(where, found, names);
  if (found.size() == 1) return found[0];
  if (given.empty()) return std::nullopt;
  if (given == "first" && !data.empty()) return data.front();
  if (given == "last" && !data.empty()) return data.back();
  if (const std::optional<size_t> column = column_by_number(given, names.size())) return column;
  refuse_label_column(where, given, names.size());
}

// If most of the columns are numbered alike, keeps only those, in the order of their numbers.
// Returns the image's size if they are numbered by row and column.
std::optional<Pair> keep_numbered(Indices& columns, const std::vector<std::string>& names,
                                  const std::string& where) {
  std::map<std::string, std::vector<std::pair<std::vector<int64_t>, size_t>>> families;
  for (const size_t i : columns) {
    Numbered name = numbered(names[i]);
    if (name.numbers.size() == 1 || name.numbers.size() == 2)
      families[name.pattern].emplace_back(std::move(name.numbers), i);
  }
  const auto most = std::ranges::find_if(
      families, [&](const auto& family) { return 2 * family.second.size() > columns.size(); });
  if (most == families.end()) return std::nullopt;
  auto& family = most->second;
  std::ranges::sort(family);
  const std::vector<int64_t>& first = family.front().first;
  const std::vector<int64_t>& last = family.back().first;
  const bool grid = first.size() == 2 && last.size() == 2;
  const int64_t width = std::max<int64_t>(last.back() - first.back() + 1, 1);
  columns.clear();
  for (const auto& [numbers, column] : family) {
    const int64_t at = std::ssize(columns);
    if (numbers.back() != first.back() + at % width ||
        (grid && numbers[0] != first[0] + at / width) || (!grid && at == width)) {
      fail(where, "the pixels' columns skip or repeat a number between {} and {}",
           cited(names[columns.back()]), cited(names[column]));
    }
    columns.push_back(column);
  }
  return grid ? std::optional(Pair(std::ssize(columns) / width, width)) : std::nullopt;
}

// How much a column looks like labels rather than like the pixel in a corner.
enum class Likeness : uint8_t { Fractions, Constant, Varying, Classes, Names };

Likeness likeness(const std::vector<std::string>& cells) {
  std::map<double, size_t> counts;
  size_t words = 0;
  for (const std::string& cell : cells) {
    const std::optional<double> value = number(cell);
    if (value && *value != std::trunc(*value)) return Likeness::Fractions;
    ++(value ? counts[*value] : words);
  }
  if (2 * words > cells.size()) return Likeness::Names;
  if (counts.size() < 2) return Likeness::Constant;
  const double highest = counts.rbegin()->first;
  const bool dense = highest < 128 && highest < 2 * static_cast<double>(counts.size());
  const bool spread = std::ranges::all_of(
      counts, [&](const auto& entry) { return 10 * entry.second < 9 * cells.size(); });
  return dense && spread ? Likeness::Classes : Likeness::Varying;
}

// A table of one class has constant labels and may have a corner that varies. That is ruled out
// only if the constant is a background, and the other column is unlike the table's pixels.
bool beats_constant(const std::vector<std::string>& cells, const std::vector<std::string>& constant,
                    double brightest) {
  const Likeness kind = likeness(cells);
  if (kind != Likeness::Classes) return kind == Likeness::Names;
  const double background = number(constant[0]).value_or(-1);
  const auto too_bright = [&](const auto& cell) { return number(cell).value_or(0) > brightest; };
  return (background == 0 || background == brightest) &&
         (brightest >= 128 || std::ranges::any_of(cells, too_bright));
}

}  // namespace

bool names_row_numbers(const std::string& name) {
  return name.empty() || is_among(lowered(name), "id index row") || name.starts_with("Unnamed: ");
}

std::string listed_names(const Indices& columns, const std::vector<std::string>& names) {
  std::vector<std::string> shown;
  for (const size_t i : columns)
    shown.push_back(names[i].empty() ? fmt::format("column {}", i + 1) : cited(names[i]));
  return listed(shown);
}

bool names_labels(std::string_view cell, const Options& options) {
  const std::string& given = options.label_column;
  if (!given.empty()) return !number(given) && lowered(cell) == lowered(given);
  return cell.size() <= 8 &&
         is_among(lowered(cell), "label labels class target y digit letter category");
}

std::optional<size_t> column_by_number(std::string_view text, size_t count) {
  const double place = number(text).value_or(0);
  if (place < 1 || place > static_cast<double>(count) || place != std::trunc(place))
    return std::nullopt;
  return static_cast<size_t>(place) - 1;
}

void refuse_label_choice(const std::string& where, const Indices& columns,
                         const std::vector<std::string>& names) {
  fail(where, "the labels could be in any of {}; choose one with --label-column",
       listed_names(columns, names));
}

void refuse_label_column(const std::string& where, std::string_view given, size_t count) {
  throw Unlabelled(fmt::format("{}: none of its {} columns is {}", where, count, cited(given)));
}

Columns columns_of(std::vector<std::string> names, bool first_counts, const std::string& where,
                   Reading& reading) {
  const Options& options = reading.options;
  const bool named = std::ranges::any_of(names, [](const auto& name) { return !name.empty(); });
  Indices pixels = data_columns(names, named, first_counts, options);
  std::optional<size_t> label = named_label_column(names, pixels, where, options);
  if (label && !pixels.empty() && !names_labels(names[*label], options) &&
      (*label == pixels.front() || *label == pixels.back())) {
    reading.labels_first = *label == pixels.front();
  }
  if (label) std::erase(pixels, *label);
  // A header of bare numbers may start again at the pixels, as in 0,0,1,2.
  const bool bare =
      !label && std::ranges::all_of(pixels, [&](size_t i) { return number(names[i]).has_value(); });
  const std::optional<Pair> grid = bare ? std::nullopt : keep_numbered(pixels, names, where);

  std::vector<bool> used(names.size());
  for (const size_t i : pixels) used[i] = true;
  Indices others;
  Indices candidates;
  for (size_t i = 0; i < names.size(); ++i) {
    if (used[i] || i == label) continue;
    others.push_back(i);
    if (!names_row_numbers(names[i])) candidates.push_back(i);
  }
  if (!label && candidates.size() > 1) refuse_label_choice(where, candidates, names);
  if (!label && candidates.size() == 1) {
    label = candidates[0];
    std::erase(others, candidates[0]);
    reading.notes.push_back(
        fmt::format("{}: the labels are taken from {}.", where, listed_names(candidates, names)));
  }
  if (!others.empty())
    reading.notes.push_back(fmt::format("{}: left out {}.", where, listed_names(others, names)));

  const int64_t count = std::ssize(pixels);
  const int64_t beside_label = label ? count : count - 1;
  if (!named && !fitting_size(count, options) && !fitting_size(beside_label, options) &&
      fitting_size(beside_label - 1, options)) {
    fail(where,
         "a row has one cell more than a label and {} pixels; if that is an index, delete it or "
         "name it \"id\" in a header; if it is a pixel, train with --image-size HEIGHTxWIDTH",
         beside_label - 1);
  }
  if (label) {
    const Pair size = image_size(where, count, grid ? Options{.image_size = *grid} : options);
    return {std::move(names), std::move(pixels), {*label}, size};
  }
  if (grid || count < 2 || fitting_size(count, options)) {
    throw Unlabelled(fmt::format(
        "{}: it has no column of labels beside its {} pixels; if it has, give --label-column",
        where, count));
  }
  const Pair size = image_size(where, count - 1, options);
  return {
      std::move(names), {pixels.begin() + 1, pixels.end() - 1}, {pixels[0], pixels.back()}, size};
}

std::optional<bool> labels_are_first(const std::array<std::vector<std::string>, 2>& cells,
                                     double brightest) {
  const Likeness first = likeness(cells[0]);
  const Likeness last = likeness(cells[1]);
  if (first == last) return std::nullopt;
  const size_t likelier = first > last ? 0 : 1;
  if (std::min(first, last) == Likeness::Constant &&
      !beats_constant(cells[likelier], cells[1 - likelier], brightest)) {
    return std::nullopt;
  }
  return likelier == 0;
}

}  // namespace datasets
