#pragma once

#include <array>
#include <optional>
#include <string>
#include <vector>

#include "data/csv_lines.hpp"
#include "data/part.hpp"

namespace datasets {

/// What a table's columns mean; they count from 0.
struct Columns {
  std::vector<std::string> names;  ///< Of all columns; "" if there is no header.
  std::vector<size_t> pixels;      ///< In the image's order.
  /// The labels' column; or the first and the last, of which the other holds a pixel.
  std::vector<size_t> labels;
  stepgrad::Pair image_size;
  int64_t line = 0;  ///< Of the header, or else of the first row.
};

/// Whether a cell of a header names an index.
bool names_row_numbers(const std::string& name);
/// Some columns by their names, or else their numbers, for a message.
std::string listed_names(const std::vector<size_t>& columns, const std::vector<std::string>& names);
/// Whether a cell of a header names the labels.
bool names_labels(std::string_view cell, const Options& options);
/// The one among `count` columns whose number from 1 the text spells, if any.
std::optional<size_t> column_by_number(std::string_view text, size_t count);

/// Throws, as any of these columns could hold the labels.
[[noreturn]] void refuse_label_choice(const std::string& where, const std::vector<size_t>& columns,
                                      const std::vector<std::string>& names);
/// Throws Unlabelled, as none of `count` columns is the --label-column that was given.
[[noreturn]] void refuse_label_column(const std::string& where, std::string_view given,
                                      size_t count);

/// Tells the columns from their names, which are all "" without a header.
/// `first_counts` says whether the first column goes up by one from row to row.
Columns columns_of(std::vector<std::string> names, bool first_counts, const std::string& where,
                   Reading& reading);

/// Whether the labels are in the first of two columns, by their cells and the value of the
/// table's brightest pixel; nothing if that is open.
std::optional<bool> labels_are_first(const std::array<std::vector<std::string>, 2>& cells,
                                     double brightest);

}  // namespace datasets
