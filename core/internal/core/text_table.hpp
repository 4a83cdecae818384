#pragma once

#include <string>
#include <vector>

namespace stepgrad::detail {

enum class Align { Left, Right };
using TextRows = std::vector<std::vector<std::string>>;

/// A line for each row, which has one cell for each of `columns`. Columns are two spaces apart.
std::string text_table(const TextRows& rows, const std::vector<Align>& columns);

}  // namespace stepgrad::detail
