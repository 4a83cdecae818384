#include "pictures/window.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

using namespace stepgrad;

namespace pictures {
namespace {

// Weights have so many bits after the point, which leaves room for a level of 8 in an int32.
constexpr int kFractionBits = 22;

// One value of the result, as a weighted sum of the picture's from `first` on.
struct Taps {
  int64_t first = 0;
  std::vector<int32_t> weights;

  uint8_t operator()(const uint8_t* line, int64_t stride) const {
    int64_t total = 1 << (kFractionBits - 1);
    for (int64_t i = 0; i < std::ssize(weights); ++i)
      total += weights[i] * line[(first + i) * stride];
    return static_cast<uint8_t>(std::min<int64_t>(total >> kFractionBits, 255));
  }
};

// For the `kept` places in the middle of an axis that is scaled from `size` to `scaled`. The filter
// is a triangle, widened by the factor by which the axis shrinks.
std::vector<Taps> taps_of(int64_t size, int64_t scaled, int64_t kept) {
  const double step = static_cast<double>(size) / static_cast<double>(scaled);
  const double reach = std::max(step, 1.0);
  const double start = std::nearbyint(static_cast<double>(scaled - kept) / 2);
  std::vector<Taps> all(kept);
  for (int64_t place = 0; place < kept; ++place) {
    const double centre = (start + static_cast<double>(place) + 0.5) * step;
    const auto edge = [&](double at) {
      return std::clamp(static_cast<int64_t>(std::floor(at + 0.5)), int64_t{0}, size);
    };
    Taps& taps = all[place];
    taps.first = edge(centre - reach);
    std::vector<double> heights;
    for (int64_t i = taps.first; i < edge(centre + reach); ++i)
      heights.push_back(std::max(1 - std::abs(static_cast<double>(i) - centre + 0.5) / reach, 0.0));
    const double total = std::accumulate(heights.begin(), heights.end(), 0.0);
    for (const double height : heights)
      taps.weights.push_back(
          static_cast<int32_t>(std::lround(height / total * (1 << kFractionBits))));
  }
  return all;
}

}  // namespace

Pair scaled_size(Pair size, Pair window, std::optional<int64_t> shorter) {
  const bool by_height = shorter ? size.h <= size.w : window.h * size.w >= window.w * size.h;
  const int64_t length = shorter.value_or(by_height ? window.h : window.w);
  return by_height ? Pair(length, length * size.w / size.h)
                   : Pair(length * size.h / size.w, length);
}

Tensor cut_window(const Tensor& picture, Pair scaled, Pair window) {
  const int64_t channels = picture.size(1);
  const int64_t height = picture.size(2);
  const int64_t width = picture.size(3);
  if (Pair(height, width) == window && scaled == window) return picture;
  const std::vector<Taps> columns = taps_of(width, scaled.w, window.w);
  std::vector<Taps> rows = taps_of(height, scaled.h, window.h);
  // Only the rows from `top` to `bottom` reach the window.
  const int64_t top = rows.front().first;
  const int64_t bottom = rows.back().first + std::ssize(rows.back().weights);
  for (Taps& row : rows) row.first -= top;

  const Tensor result = zeros({1, channels, window.h, window.w}, DType::UInt8);
  const auto from = picture.read<uint8_t>();
  const auto elements = result.write<uint8_t>();
  uint8_t* to = elements.data();
  std::vector<uint8_t> narrow((bottom - top) * window.w);
  for (int64_t c = 0; c < channels; ++c) {
    for (int64_t y = top; y < bottom; ++y) {
      for (int64_t x = 0; x < window.w; ++x)
        narrow[(y - top) * window.w + x] = columns[x](&from[(c * height + y) * width], 1);
    }
    for (const Taps& row : rows) {
      for (int64_t x = 0; x < window.w; ++x) *to++ = row(&narrow[x], window.w);
    }
  }
  return result;
}

}  // namespace pictures
