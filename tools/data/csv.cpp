#include "data/csv.hpp"

#include <algorithm>

#include "core/fail.hpp"
#include "core/file_limits.hpp"
#include "data/guess/csv_columns.hpp"
#include "data/guess/pixels.hpp"
#include "data/limits.hpp"
#include "data/text.hpp"

using namespace stepgrad;
using detail::fail;

namespace datasets {
namespace {

size_t numbers_in(const Cells& cells) {
  return std::ranges::count_if(cells, [](auto cell) { return number(cell).has_value(); });
}

size_t filled_in(const Cells& cells) {
  return cells.size() - std::ranges::count(cells, std::string_view());
}

// Whether the numbers go up by one at least so often, and everywhere but at the label's place.
bool counts_up(const Cells& cells, size_t least) {
  size_t steps = 0;
  std::optional<double> previous;
  for (const std::string_view cell : cells) {
    const std::optional<double> value = number(cell);
    steps += value && previous && *value == *previous + 1 ? 1 : 0;
    previous = value;
  }
  return steps >= least && steps + 2 >= numbers_in(cells);
}

// The first lines, which tell the separator and where the table starts.
class Head {
 public:
  Head(Lines& lines, std::string file) : file_(std::move(file)) {
    size_t bytes = 0;
    for (Line line;
         lines_.size() < limits::kHeadLines && bytes <= limits::kLineBytes && lines.next(line);) {
      bytes += line.text.size();
      lines_.push_back(line);
    }
    if (lines_.empty()) fail(file_, "the file is empty");
    // The right separator lays bare the most numbers.
    size_t best = 0;
    for (const char candidate : {',', ';', '\t', '|', ' '}) {
      size_t total = 0;
      size_t most = 0;
      for (const Line& line : lines_) {
        cut(line, candidate, cells_);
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

  // Drops what stands above the first image, and returns the columns that it announced.
  Columns take_columns(Reading& reading) {
    const std::optional<size_t> header = find_header(reading.options);
    size_t first = header ? *header + 1 : 0;
    // Without a header, only words make a title: numbers are more likely a row that was cut short.
    while (!header && first < lines_.size() && is_title(cells_at(first))) ++first;
    if (first == lines_.size()) fail(file_, "it has no rows of pixels");

    const size_t top = header.value_or(first);
    Cells cells = cells_at(top);
    while (cells.size() > 1 && cells.back().empty()) cells.pop_back();
    std::vector<std::string> names(cells.size());
    if (header) std::ranges::transform(cells, names.begin(), unescaped);
    const std::string where = line_in(file_, lines_[top].number);
    if (top > 0) reading.notes.push_back(where + ": the table starts here.");
    if (header && numbers_in(cells) == cells.size())
      reading.notes.push_back(where + ": these numbers count up, so they are taken as the header.");
    const int64_t line = lines_[top].number;
    lines_.erase(lines_.begin(), lines_.begin() + static_cast<ptrdiff_t>(first));
    Columns columns = columns_of(std::move(names), first_column_counts(), where, reading);
    columns.line = line;
    return columns;
  }

  const std::vector<Line>& lines() const { return lines_; }
  const Cells& cells_of(const Line& line) {
    cut(line, separator_, cells_);
    return cells_;
  }

 private:
  void cut(const Line& line, char separator, Cells& cells) const {
    if (!split(line.text, separator, cells))
      fail(line_in(file_, line.number), "it has more columns than the limit of {}",
           limits::kColumns);
  }

  Cells cells_at(size_t index) { return cells_of(lines_[index]); }

  bool first_column_counts() {
    const std::optional<double> start = number(cells_of(lines_[0])[0]);
    for (size_t i = 1; start && i < lines_.size(); ++i) {
      if (number(cells_of(lines_[i])[0]) != *start + static_cast<double>(i)) return false;
    }
    return start && lines_.size() >= 3;
  }

  bool is_title(const Cells& cells) const {
    const size_t numbers = numbers_in(cells);
    return 2 * numbers <= numbers_ && 2 * numbers <= filled_in(cells);
  }

  // The last wide line of words above the numbers, unless an earlier one names the labels.
  std::optional<size_t> find_header(const Options& options) {
    std::optional<size_t> header;
    bool settled = false;
    for (size_t i = 0; i < lines_.size(); ++i) {
      const Cells cells = cells_at(i);
      const bool labelled =
          std::ranges::any_of(cells, [&](auto cell) { return names_labels(cell, options); });
      if (2 * numbers_in(cells) > numbers_) {
        // Data frames number their columns. Images that count up do so in the next row too.
        const bool numbering = labelled ? counts_up(cells, 2)
                                        : counts_up(cells, 10) && i + 1 < lines_.size() &&
                                              !counts_up(cells_at(i + 1), 10);
        return numbering && !settled ? i : header;
      }
      if (filled_in(cells) >= std::max<size_t>(numbers_ / 2 + 1, 3) && (labelled || !settled)) {
        header = i;
        settled = labelled;
      }
    }
    return header;
  }

  std::string file_;
  std::vector<Line> lines_;
  Cells cells_;
  char separator_ = ',';
  size_t numbers_ = 0;  // In a full row.
};

// Gathers the rows below the header.
class Table {
 public:
  Table(const std::string& file, Columns columns, Reading& reading)
      : file_(file),
        columns_(std::move(columns)),
        reading_(reading),
        pixels_(file, "line", reading) {}

  void add(const Cells& cells, int64_t line) {
    size_t count = cells.size();
    while (count > columns_.names.size() && cells[count - 1].empty()) --count;
    if (count != columns_.names.size()) {
      fail(line_in(file_, line), "it has {} cell{}, but line {} has {}", count,
           count == 1 ? "" : "s", columns_.line, columns_.names.size());
    }
    if (lines_.size() == limits::kRows || pixels_.size() > detail::limits::kTensorBytes) {
      fail(line_in(file_, line), "the table is past the limit of {} rows or {} GiB of pixels",
           limits::kRows, detail::limits::kTensorBytes >> 30);
    }
    lines_.push_back(line);
    for (size_t i = 0; i < columns_.labels.size(); ++i)
      held_[i].push_back(unescaped(cells[columns_.labels[i]]));
    for (const size_t column : columns_.pixels) add_pixel(cells[column], column, line);
  }

  Part finish() {
    const size_t rows = lines_.size();
    const size_t inner = columns_.pixels.size();
    const bool open = columns_.labels.size() == 2;
    const bool first = !open || decide_labels_first();
    Labels labels(file_, "line");
    for (size_t row = 0; row < rows; ++row) {
      labels.add(held_[first ? 0 : 1][row], lines_[row]);
      if (open) add_pixel(held_[first ? 1 : 0][row], columns_.labels[first ? 1 : 0], lines_[row]);
    }
    // The pixels that might have been labels come after all others.
    const std::vector<uint8_t> bytes = pixels_.finish();
    const auto [height, width] = columns_.image_size;
    const Tensor images = zeros({std::ssize(lines_), 1, height, width}, DType::UInt8);
    const auto elements = images.write<uint8_t>();
    uint8_t* to = elements.data();
    for (size_t row = 0; row < rows; ++row) {
      if (open && !first) *to++ = bytes[rows * inner + row];
      to = std::copy_n(bytes.data() + row * inner, inner, to);
      if (open && first) *to++ = bytes[rows * inner + row];
    }
    return {file_, images, std::move(labels)};
  }

 private:
  void add_pixel(std::string_view cell, size_t column, int64_t line) {
    // Nearly every cell is a small whole number, which this reads several times as fast.
    int whole = cell.empty() || cell.size() > 3 ? -1 : 0;
    for (size_t i = 0; whole >= 0 && i < cell.size(); ++i)
      whole = cell[i] >= '0' && cell[i] <= '9' ? 10 * whole + cell[i] - '0' : -1;
    if (whole >= 0) return pixels_.add(whole, line);
    if (const std::optional<double> value = number(cell)) return pixels_.add(*value, line);
    const std::string& name = columns_.names[column];
    fail(line_in(file_, line), "the pixel in column {}{} is {}", column + 1,
         name.empty() ? "" : fmt::format(" ({})", cited(name)),
         cell.empty() ? "missing" : cited(cell) + ", which is no number");
  }

  bool decide_labels_first() {
    std::optional<bool>& first = reading_.labels_first;
    const std::optional<bool> evident = labels_are_first(held_, pixels_.brightest());
    if (first) {
      reading_.notes.push_back(fmt::format(
          "{}: no header names the labels; they are taken from the {} column, as in training{}.",
          file_, *first ? "first" : "last",
          evident && evident != first
              ? ", though the other end looks more like them; --label-column overrules that"
              : ""));
      return *first;
    }
    first = evident;
    if (!first) {
      fail(line_in(file_, lines_[0]),
           "no header names the labels, and the first and the last column could both hold them; "
           "give --label-column first or --label-column last");
    }
    reading_.notes.push_back(
        fmt::format("{}: no header names the labels; the {} column looks like them.", file_,
                    *first ? "first" : "last"));
    return *first;
  }

  std::string file_;
  Columns columns_;
  Reading& reading_;
  Pixels pixels_;
  std::vector<int64_t> lines_;
  std::array<std::vector<std::string>, 2> held_;  // The cells of `columns_.labels`.
};

}  // namespace

Part read_csv(const std::filesystem::path& path, Reading& reading) {
  Lines lines(path);
  Head head(lines, path.string());
  Table table(path.string(), head.take_columns(reading), reading);
  for (const Line& line : head.lines()) table.add(head.cells_of(line), line.number);
  for (Line line; lines.next(line);) table.add(head.cells_of(line), line.number);
  return table.finish();
}

}  // namespace datasets
