#include "data/csv_head.hpp"

#include <algorithm>

#include "core/fail.hpp"
#include "core/file_limits.hpp"
#include "data/limits.hpp"

using stepgrad::detail::fail;

namespace datasets {

std::optional<double> feature_in(std::string_view cell) {
  if (const std::optional<double> value = number_in(cell)) return value;
  if (cell.size() != 4 && cell.size() != 5) return std::nullopt;
  const std::string word = lowered(cell);
  if (word == "true" || word == "false") return word == "true" ? 1 : 0;
  return std::nullopt;
}

size_t numbers_in(const Cells& cells) { return std::ranges::count_if(cells, is_number); }

size_t filled_in(const Cells& cells) {
  return cells.size() - std::ranges::count(cells, std::string_view());
}

void expect_width(const Cells& cells, size_t width, int64_t top, const std::string& file,
                  int64_t line) {
  size_t count = cells.size();
  while (count > width && cells[count - 1].empty()) --count;
  if (count != width) {
    fail(line_in(file, line), "it has {} cell{}, but line {} has {}", count, count == 1 ? "" : "s",
         top, width);
  }
}

void expect_room(size_t rows, int64_t bytes, const std::string& file, int64_t line) {
  constexpr int64_t kBytes = stepgrad::detail::limits::kTensorBytes;
  if (rows < limits::kRows && bytes <= kBytes) return;
  fail(line_in(file, line), "the table is past the limit of {} rows or {} GiB of values",
       limits::kRows, kBytes >> 30);
}

void refuse_cell(const std::string& where, const char* what, size_t column,
                 const std::string& column_name, std::string_view cell, const char* fault) {
  fail(where, "the {} in column {}{} is {}", what, column + 1,
       column_name.empty() ? "" : fmt::format(" ({})", cited(column_name)),
       cell.empty() ? "missing" : fmt::format("{}, which is {}", cited(cell), fault));
}

Head::Head(Lines& lines, std::string file) : rest_(lines), file_(std::move(file)) {
  size_t bytes = 0;
  for (Line line;
       lines_.size() < limits::kHeadLines && bytes <= limits::kLineBytes && lines.next(line);) {
    bytes += line.text.size();
    lines_.push_back(line);
  }
  if (lines_.empty()) fail(file_, "the file is empty");
  // The right separator lays bare the most numbers. The comma comes after its rivals, since
  // "1,5;2,5" has two either way.
  size_t best = 0;
  for (const char candidate : {';', '\t', '|', ',', ' '}) {
    size_t total = 0;
    size_t most = 0;
    for (const Line& line : lines_) {
      cut(line, candidate);
      const size_t count = numbers_in(cells_);
      total += count;
      most = std::max(most, count);
    }
    if (total > best) {
      best = total;
      numbers_ = most;
      separator_ = candidate;
    }
  }
  if (best == 0) fail(file_, "it has no row of numbers up to line {}", lines_.back().number);
}

size_t Head::titles() {
  const auto is_title = [&](const Line& line) {
    const Cells& cells = cells_of(line);
    return 2 * numbers_in(cells) <= std::min(numbers_, filled_in(cells));
  };
  return std::ranges::find_if_not(lines_, is_title) - lines_.begin();
}

bool Head::first_column_counts() {
  const std::optional<double> start = number(cells_of(lines_[0])[0]);
  for (size_t i = 1; start && i < lines_.size(); ++i) {
    if (number(cells_of(lines_[i])[0]) != *start + static_cast<double>(i)) return false;
  }
  return start && lines_.size() >= 3;
}

Heading Head::take_heading(std::optional<size_t> header, size_t first, Notes& notes) {
  const size_t top = header.value_or(first);
  Cells cells = cells_at(top);
  while (cells.size() > 1 && cells.back().empty()) cells.pop_back();
  Heading heading{std::vector<std::string>(cells.size()), lines_[top].number};
  if (header) std::ranges::transform(cells, heading.names.begin(), unescaped);
  const std::string where = line_in(file_, heading.line);
  if (top > 0) notes.push_back(where + ": the table starts here.");
  if (header && numbers_in(cells) == cells.size())
    notes.push_back(where + ": these numbers count up, so they are taken as the header.");
  lines_.erase(lines_.begin(), lines_.begin() + static_cast<ptrdiff_t>(first));
  return heading;
}

void Head::for_each_row(const std::function<void(const Cells&, int64_t)>& visit) {
  for (const Line& line : lines_) visit(cells_of(line), line.number);
  for (Line line; rest_.next(line);) visit(cells_of(line), line.number);
}

const Cells& Head::cells_of(const Line& line) {
  cut(line, separator_);
  return cells_;
}

void Head::cut(const Line& line, char separator) {
  if (!split(line.text, separator, cells_))
    fail(line_in(file_, line.number), "it has more columns than the limit of {}", limits::kColumns);
}

}  // namespace datasets
