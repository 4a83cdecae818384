#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "data/part.hpp"

namespace datasets {

/// Turns pixels into bytes as they come, and finds out meanwhile whether white is 1 or 255.
class Pixels {
 public:
  /// Messages name a pixel's place by the `unit`, such as "line", and the number given with it.
  Pixels(std::string source, std::string unit, Reading& reading);

  void add(double value, int64_t place) {
    if (!(value >= -kSlack && value <= white_ * (1 + kSlack))) widen(value, place);
    brightest_ = std::max(brightest_, value);
    between_ += value > 0 && value < 1 ? 1 : 0;
    above_ += value > 1 ? 1 : 0;
    bytes_.push_back(static_cast<uint8_t>(static_cast<int>(value * factor_ + 0.5)));  // NOLINT
  }
  size_t size() const { return bytes_.size(); }
  /// The highest value so far, as the file has it.
  double brightest() const { return brightest_; }
  std::vector<uint8_t> finish();

 private:
  /// For the rounding errors of whatever scaled the pixels.
  static constexpr double kSlack = 1e-6;

  void widen(double value, int64_t place);

  std::string source_;
  std::string unit_;
  Reading& reading_;
  double white_;
  double factor_;
  double brightest_ = 0;
  int64_t between_ = 0;
  int64_t above_ = 0;
  std::string first_above_;
  std::vector<uint8_t> bytes_;
};

/// The size of an image of `count` pixels: the one given, else a square, else none.
std::optional<stepgrad::Pair> fitting_size(int64_t count, const Options& options);
/// The same, or an error that starts with `where`.
stepgrad::Pair image_size(const std::string& where, int64_t count, const Options& options);

}  // namespace datasets
