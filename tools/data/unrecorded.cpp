#include "data/unrecorded.hpp"

#include <algorithm>
#include <cmath>

#include <stepgrad/autograd/shape.hpp>

#include "core/fail.hpp"
#include "data/input_arrays.hpp"
#include "data/shapes.hpp"

using namespace stepgrad;

namespace datasets {
namespace {

constexpr int64_t kSmallestImage = 64;
// For the rounding errors of whatever scaled the pixels.
constexpr double kSlack = 1e-6;

Tensor levels_of(const Array& array, const Shape& wanted, Reading& reading) {
  const Shape& shape = array.values.shape();
  const bool flat = wanted.size() == 2;
  const bool channels_first = is_image_shape(wanted) && channel_axis_of(wanted) == 1;
  if ((!flat && !channels_first) || shape == batch_shape(wanted, shape[0]) ||
      (shape.size() != 3 && !is_image_shape(shape))) {
    return as_bytes(array, reading);
  }
  const Tensor images = images_of(array, reading);
  return flat && sample_size(shape) == wanted[1] ? flatten(images, 1) : images;
}

}  // namespace

bool look_like_pixels(const Tensor& values, const Intake& intake) {
  const quant::ValueInfo& input = intake.model.inputs[0];
  if (intake.model.inputs.size() > 1 || input.dtype != DType::Float32) return false;
  if (intake.reading.options.pixel_max > 0) return true;
  const bool takes_images = is_image_shape(input.shape);
  // The first release read data only for classifiers.
  if (!takes_images && (intake.class_count() == 0 || input.shape.size() > 3)) return false;
  if (values.dtype() == DType::UInt8) return true;
  double lowest = 0;
  double highest = 0;
  bool whole = true;
  visit_values(values, [&](std::span<const double> some, int64_t /*first*/) {
    for (const double value : some) {
      lowest = std::min(lowest, value);
      highest = std::max(highest, value);
      whole = whole && value == std::trunc(value);
    }
  });
  if (lowest < -kSlack) return false;
  // Whole numbers above 255 are deeper pixels, for which an error asks for the value of white.
  if (highest > 255 * (1 + kSlack)) return takes_images && whole;
  return takes_images || whole || highest <= 1 + kSlack ||
         (highest >= 128 && sample_size(input.shape) >= kSmallestImage);
}

void settle_pixels(Stored& stored, Intake& intake) {
  if (!intake.pixels) {
    intake.pixels = stored.pictures.empty()
                        ? stored.levels || look_like_pixels(stored.inputs[0].values, intake)
                        : intake.model.inputs[0].dtype == DType::Float32;
    intake.note(
        intake.as_pixels()
            ? "The model records no preprocessing, so it gets these values as pixels from 0 "
              "to 1; --divisor 1 would give them as stored."
            : "The model records no preprocessing and these values are no pixels, so it gets "
              "them as stored.");
  }
  if (!intake.as_pixels() || stored.levels || !stored.pictures.empty()) return;
  Array& array = stored.inputs[0];
  try {
    array.values = levels_of(array, intake.model.inputs[0].shape, intake.reading);
  } catch (const Error& error) {
    throw Error(fmt::format(
        "{}. If these are no pixels, --divisor 1 gives them to the model as stored", error.what()));
  }
}

}  // namespace datasets
