#include "data/for_model/feature_heading.hpp"

#include <algorithm>
#include <cmath>
#include <span>

#include "data/guess/csv_columns.hpp"

namespace datasets {
namespace {

size_t features_in(const Cells& cells) {
  return std::ranges::count_if(cells, [](auto cell) { return feature_in(cell).has_value(); });
}

// A data frame without names numbers its columns from 0, and may start again for the labels.
bool is_numbering(const Cells& cells, const Cells& next) {
  size_t count = 0;
  double expected = 0;
  for (const std::string_view cell : cells) {
    const std::optional<double> value = number(cell);
    if (!value) continue;
    if ((*value != expected && *value != 0) || cell.find_first_of(".,") != cell.npos) return false;
    count = std::max(count, static_cast<size_t>(*value) + 1);
    expected = *value + 1;
  }
  const auto is_fraction = [](auto cell) { return std::fmod(number(cell).value_or(0), 1) != 0; };
  return cells != next && count + 1 >= numbers_in(cells) &&
         (count >= 10 || (count >= 2 && std::ranges::any_of(next, is_fraction)));
}

// Whether a line with numbers, such as wavelengths or years, is the header of the rows below it.
bool is_header_of_numbers(Head& head, size_t index, const Options& options) {
  if (index + 1 == head.lines().size()) return false;
  const Cells cells = head.cells_at(index);
  if (is_numbering(cells, head.cells_at(index + 1))) return true;
  // A class may be called "y" or "target" too, but would be in other rows as well.
  const auto name =
      std::ranges::find_if(cells, [&](auto cell) { return names_labels(cell, options); });
  const auto column = static_cast<size_t>(name - cells.begin());
  for (size_t i = index + 1; name != cells.end() && i < head.lines().size(); ++i) {
    const Cells& row = head.cells_of(head.lines()[i]);
    if (column < row.size() && row[column] == *name) return false;
  }
  return name != cells.end();
}

// What the fullest row among the first lines is like.
struct FullRow {
  explicit FullRow(Head& head) {
    for (const Line& line : head.lines()) {
      const Cells& cells = head.cells_of(line);
      if (features_in(cells) <= values) continue;
      values = features_in(cells);
      width = filled_in(cells);
    }
  }

  // Whether a line is a row too. One that lacks values is, so that it is refused and not skipped.
  bool is_like(const Cells& cells, bool below_header) const {
    const size_t own = features_in(cells);
    const size_t filled = filled_in(cells);
    if (2 * own > values || (own > 0 && (own == filled || filled == width))) return true;
    if (!below_header || cells.size() < width) return false;
    const auto is_gap = [](auto cell) {
      return cell.empty() || is_among(lowered(cell), "na nan n/a null  none ?");
    };
    const size_t gaps = std::ranges::count_if(std::span(cells).first(width), is_gap);
    return own > 0 || gaps >= values;
  }

  size_t values = 0;
  size_t width = 0;
};

}  // namespace

// The header is the last wide line above the rows, unless an earlier one names the labels.
Heading take_feature_heading(Head& head, const std::string& file, Intake& intake) {
  const Options& options = intake.reading.options;
  const FullRow row(head);
  size_t first = 0;
  std::optional<size_t> header;
  bool settled = false;
  for (; !row.is_like(head.cells_at(first), header.has_value()); ++first) {
    const Cells cells = head.cells_at(first);
    const bool labelled =
        std::ranges::any_of(cells, [&](auto cell) { return names_labels(cell, options); });
    // The name of an index may be left out.
    const size_t filled = filled_in(cells) + (cells[0].empty() ? 1 : 0);
    if (labelled ? 2 * filled > row.width : filled >= row.width && !settled) {
      header = first;
      settled = labelled;
    }
  }
  if (!settled && is_header_of_numbers(head, first, options)) header = first++;
  if (header && *header + 1 < first) {
    intake.note(line_in(file, head.lines()[first].number) +
                ": the rows start here; what stands between them and the header is left out.");
  }
  return head.take_heading(header, first, intake.reading.notes);
}

}  // namespace datasets
