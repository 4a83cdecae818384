#include "data/preprocessing_text.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include <stepgrad/core/error.hpp>

#include "data/csv_lines.hpp"
#include "data/limits.hpp"
#include "data/text.hpp"

namespace datasets {
namespace {

// The arithmetic is in float32, which must hold these numbers and their reciprocals.
constexpr double kLargest = 1e30;

bool is_positive(double value) { return value >= 1 / kLargest && value <= kLargest; }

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
    if (!value || std::abs(*value) > kLargest) return {};
    numbers.push_back(*value);
  }
  return numbers;
}

}  // namespace

std::optional<std::string> set_from_text(Preprocessing& preprocessing, std::string_view name,
                                         std::string_view text) {
  const std::vector<double> numbers = numbers_of(text);
  const bool positive = !numbers.empty() && std::ranges::all_of(numbers, is_positive);
  if (name == "divisor") {
    if (!positive || numbers.size() > 1) return "one number above 0, such as 255";
    preprocessing.divisor = numbers[0];
  } else if (name == "mean") {
    if (numbers.empty()) return "a number, or one for each channel, such as 0.485,0.456,0.406";
    preprocessing.mean = numbers;
  } else if (name == "std") {
    if (!positive) return "a number above 0, or one for each channel, such as 0.229,0.224,0.225";
    preprocessing.std = numbers;
  } else if (name == "resize") {
    if (!positive || numbers.size() > 1 || numbers[0] != std::trunc(numbers[0]) ||
        numbers[0] > limits::kResize) {
      return fmt::format("a whole number from 1 to {}", limits::kResize);
    }
    preprocessing.resize = static_cast<int64_t>(numbers[0]);
  } else {
    return "left out, as this release has no such setting";
  }
  return std::nullopt;
}

std::string record_of(const Preprocessing& preprocessing) {
  const auto& [divisor, mean, std, resize] = preprocessing;
  std::string record = fmt::format("divisor={}", divisor.value_or(1));
  if (!mean.empty()) record += fmt::format(" mean={}", fmt::join(mean, ","));
  if (!std.empty()) record += fmt::format(" std={}", fmt::join(std, ","));
  if (resize) record += fmt::format(" resize={}", *resize);
  return record;
}

Preprocessing parse_record(std::string_view record) {
  Cells settings;
  split(record, ' ', settings);
  Preprocessing preprocessing;
  for (const std::string_view setting : settings) {
    const size_t sign = setting.find('=');
    const std::string_view name = setting.substr(0, sign);
    const std::string_view text = sign == setting.npos ? "" : setting.substr(sign + 1);
    if (const auto wanted = set_from_text(preprocessing, name, text)) {
      throw stepgrad::Error(
          fmt::format("the model's record of its preprocessing, {}, is damaged or from a newer "
                      "release: {} must be {}; quantize the model again, or upgrade stepgrad",
                      cited(record), cited(name), *wanted));
    }
  }
  return preprocessing;
}

}  // namespace datasets
