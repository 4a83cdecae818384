#include "data/csv.hpp"

#include <algorithm>

#include "core/fail.hpp"
#include "data/csv_head.hpp"
#include "data/guess/csv_columns.hpp"
#include "data/guess/pixels.hpp"
#include "data/text.hpp"

using namespace stepgrad;
using detail::fail;

namespace datasets {
namespace {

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

// The last wide line of words above the numbers, unless an earlier one names the labels.
std::optional<size_t> find_header(Head& head, const Options& options) {
  std::optional<size_t> header;
  bool settled = false;
  for (size_t i = 0; i < head.lines().size(); ++i) {
    const Cells cells = head.cells_at(i);
    const bool labelled =
        std::ranges::any_of(cells, [&](auto cell) { return names_labels(cell, options); });
    if (2 * numbers_in(cells) > head.most_numbers()) {
      // Data frames number their columns. Images that count up do so in the next row too.
      const bool numbering = labelled ? counts_up(cells, 2)
                                      : counts_up(cells, 10) && i + 1 < head.lines().size() &&
                                            !counts_up(head.cells_at(i + 1), 10);
      return numbering && !settled ? i : header;
    }
    if (filled_in(cells) >= std::max<size_t>(head.most_numbers() / 2 + 1, 3) &&
        (labelled || !settled)) {
      header = i;
      settled = labelled;
    }
  }
  return header;
}

// Drops what stands above the first image, and returns the columns that it announced.
Columns take_columns(Head& head, const std::string& file, Reading& reading) {
  const std::optional<size_t> header = find_header(head, reading.options);
  // Without a header, only words make a title: numbers are more likely a row that was cut short.
  const size_t first = header ? *header + 1 : head.titles();
  if (first == head.lines().size()) fail(file, "it has no rows of pixels");
  Heading heading = head.take_heading(header, first, reading.notes);
  Columns columns = columns_of(std::move(heading.names), head.first_column_counts(),
                               line_in(file, heading.line), reading);
  columns.line = heading.line;
  return columns;
}

// Gathers the rows below the header.
class PixelTable {
 public:
  PixelTable(const std::string& file, Columns columns, Reading& reading)
      : file_(file),
        columns_(std::move(columns)),
        reading_(reading),
        pixels_(file, "line", reading) {}

  void add(const Cells& cells, int64_t line) {
    expect_width(cells, columns_.names.size(), columns_.line, file_, line);
    expect_room(lines_.size(), pixels_.size(), file_, line);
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
    if (const std::optional<double> value = number_in(cell)) return pixels_.add(*value, line);
    refuse_cell(line_in(file_, line), "pixel", column, columns_.names[column], cell, "no number");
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
  PixelTable table(path.string(), take_columns(head, path.string(), reading), reading);
  head.for_each_row([&](const Cells& cells, int64_t line) { table.add(cells, line); });
  return table.finish();
}

}  // namespace datasets
