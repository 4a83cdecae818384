#include "data/guess/pixels.hpp"

#include <cmath>

#include "core/fail.hpp"

using namespace stepgrad;
using detail::fail;

namespace datasets {

Pixels::Pixels(std::string source, std::string unit, Reading& reading)
    : source_(std::move(source)),
      unit_(std::move(unit)),
      reading_(reading),
      white_(reading.options.pixel_max > 0 ? reading.options.pixel_max : 1),
      factor_(255 / white_) {}

// White is taken to be 1 until a pixel is brighter.
void Pixels::widen(double value, int64_t place) {
  const std::string pixel = fmt::format("{}, {} {}: the pixel {:g}", source_, unit_, place, value);
  if (!std::isfinite(value)) throw Error(pixel + " is no finite number");
  if (value < 0) throw Error(pixel + " is negative; save the pixels before they are normalized");
  if (reading_.options.pixel_max > 0)
    throw Error(fmt::format("{} is above the --pixel-max of {}", pixel, white_));
  if (value > 255 * (1 + kSlack))
    throw Error(pixel + " is above 255; if that is meant, give the value of white as --pixel-max");
  first_above_ = pixel;
  white_ = 255;
  factor_ = 1;
  for (uint8_t& earlier : bytes_) earlier = earlier >= 128 ? 1 : 0;
}

std::vector<uint8_t> Pixels::finish() {
  if (!first_above_.empty() && between_ > above_) {
    throw Error(first_above_ +
                " is above 1, though most lie between 0 and 1; mend it, or give the value of white "
                "as --pixel-max");
  }
  if (first_above_.empty() && reading_.options.pixel_max == 0)
    reading_.notes.push_back(source_ + ": no pixel is above 1, so 1 is taken as white.");
  return std::move(bytes_);
}

std::optional<Pair> fitting_size(int64_t count, const Options& options) {
  const Pair size =
      options.image_size.h > 0 ? options.image_size : Pair(std::llround(std::sqrt(count)));
  return count > 0 && size.h * size.w == count ? std::optional(size) : std::nullopt;
}

Pair image_size(const std::string& where, int64_t count, const Options& options) {
  if (const auto size = fitting_size(count, options)) return *size;
  const auto [h, w] = options.image_size;
  if (h > 0) fail(where, "a row has {} pixels, but an image of {}x{} has {}", count, h, w, h * w);
  fail(where, "a row has {} pixels, which make no square; give --image-size HEIGHTxWIDTH", count);
}

}  // namespace datasets
