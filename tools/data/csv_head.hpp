#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "data/csv_lines.hpp"
#include "data/dataset.hpp"
#include "data/text.hpp"

namespace datasets {

/// A cell's number.
inline std::optional<double> number_in(std::string_view cell) {
  // In a table of pixels nearly every cell is a small whole number, which this reads several times
  // as fast.
  int whole = cell.empty() || cell.size() > 3 ? -1 : 0;
  for (size_t i = 0; whole >= 0 && i < cell.size(); ++i)
    whole = cell[i] >= '0' && cell[i] <= '9' ? 10 * whole + cell[i] - '0' : -1;
  return whole >= 0 ? whole : number(cell);
}

/// A feature's value: a number, or 1 or 0 for true or false.
std::optional<double> feature_in(std::string_view cell);

size_t numbers_in(const Cells& cells);
size_t filled_in(const Cells& cells);

/// Throws unless a row has the `width` of the line `top`, but for empty cells at its end.
void expect_width(const Cells& cells, size_t width, int64_t top, const std::string& file,
                  int64_t line);

/// Throws if a table that holds so many rows and bytes may not take this line too.
void expect_room(size_t rows, int64_t bytes, const std::string& file, int64_t line);

/// Throws for a cell that should hold `what`, such as "pixel", but is empty or has the `fault`.
[[noreturn]] void refuse_cell(const std::string& where, const char* what, size_t column,
                              const std::string& column_name, std::string_view cell,
                              const char* fault);

struct Heading {
  std::vector<std::string> names;  ///< Of all columns; "" if there is no header.
  int64_t line = 0;                ///< Of the header, or else of the first row.
};

/// The first lines of a table, which tell the separator and where the rows start.
class Head {
 public:
  /// `lines` must outlive it.
  Head(Lines& lines, std::string file);

  const std::vector<Line>& lines() const { return lines_; }
  char separator() const { return separator_; }
  /// The numbers in a full row.
  size_t most_numbers() const { return numbers_; }
  /// How many lines at the top are mostly words.
  size_t titles();
  /// Whether the first column goes up by one from line to line.
  bool first_column_counts();

  /// Drops the lines above the row `first`, of which one may be the header.
  Heading take_heading(std::optional<size_t> header, size_t first, Notes& notes);

  /// Visits the lines that are left here, and then the rest of the file.
  void for_each_row(const std::function<void(const Cells& cells, int64_t line)>& visit);

  /// The cells of any line of the table, until the next call.
  const Cells& cells_of(const Line& line);
  Cells cells_at(size_t index) { return cells_of(lines_[index]); }

 private:
  void cut(const Line& line, char separator);

  Lines& rest_;
  std::string file_;
  std::vector<Line> lines_;
  Cells cells_;
  char separator_ = ',';
  size_t numbers_ = 0;
};

}  // namespace datasets
