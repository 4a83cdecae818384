#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <memory>

#include <stepgrad/core/error.hpp>

#include "quant/preprocessing.hpp"

namespace stepgrad::detail {
namespace {

// The arithmetic is in float32, which must hold these numbers and their reciprocals.
constexpr double kLargest = 1e30;
constexpr int kLargestResize = 16'384;

std::vector<std::string_view> pieces(std::string_view text, char separator) {
  std::vector<std::string_view> list;
  for (size_t begin = 0; begin <= text.size(); begin += list.back().size() + 1)
    list.push_back(text.substr(begin, text.find(separator, begin) - begin));
  return list;
}

// Empty unless all are numbers.
std::vector<double> numbers_of(std::string_view text) {
  std::vector<double> numbers;
  for (const std::string_view piece : pieces(text, ',')) {
    const char* end = std::to_address(piece.end());
    const auto [stop, error] =
        std::from_chars(std::to_address(piece.begin()), end, numbers.emplace_back());
    if (error != std::errc() || stop != end) return {};
  }
  return numbers;
}

}  // namespace

std::optional<std::string> Preprocessing::set(std::string_view name,
                                              const std::vector<double>& numbers) {
  const auto all_from = [&](double least) {
    const auto is_within = [&](double value) { return value >= least && value <= kLargest; };
    return !numbers.empty() && std::ranges::all_of(numbers, is_within);
  };
  const bool positive = all_from(1 / kLargest);
  if (name == "divisor") {
    if (!positive || numbers.size() > 1) return "one number above 0, such as 255";
    divisor = numbers[0];
  } else if (name == "mean") {
    if (!all_from(-kLargest)) return "a number, or one for each channel, such as 0.485,0.456,0.406";
    mean = numbers;
  } else if (name == "std") {
    if (!positive) return "a number above 0, or one for each channel, such as 0.229,0.224,0.225";
    std = numbers;
  } else if (name == "resize") {
    if (!positive || numbers.size() > 1 || numbers[0] != std::trunc(numbers[0]) ||
        numbers[0] > kLargestResize) {
      return fmt::format("a whole number from 1 to {}", kLargestResize);
    }
    resize = static_cast<int64_t>(numbers[0]);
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
  constexpr size_t kShown = 40;
  Preprocessing preprocessing;
  for (const std::string_view setting : pieces(record, ' ')) {
    const size_t sign = setting.find('=');
    const std::string_view name = setting.substr(0, sign);
    const std::string_view text = sign == setting.npos ? "" : setting.substr(sign + 1);
    if (const auto wanted = preprocessing.set(name, numbers_of(text))) {
      throw Error(
          fmt::format("the model's record of its preprocessing, {:?}, is damaged or from a newer "
                      "release: {:?} must be {}; quantize the model again, or upgrade stepgrad",
                      record.substr(0, kShown), name.substr(0, kShown), *wanted));
    }
  }
  return preprocessing;
}

}  // namespace stepgrad::detail
