#include "data/for_model/unrecorded.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include <stepgrad/autograd/shape.hpp>

#include "data/for_model/input_arrays.hpp"
#include "data/for_model/shapes.hpp"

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
  int64_t negative = 0;
  double highest = 0;
  bool whole = true;
  visit_values(values, [&](std::span<const double> some, int64_t /*first*/) {
    for (const double value : some) {
      negative += value < -kSlack ? 1 : 0;
      highest = std::max(highest, value);
      whole = whole && value == std::trunc(value);
    }
  });
  // Images with deeper pixels, or a few slips, are to be refused and not given another scale.
  if (takes_images) return 100 * negative <= values.numel();
  if (negative > 0 || highest > 255 * (1 + kSlack)) return false;
  return whole || highest <= 1 + kSlack || sample_size(input.shape) >= kSmallestImage;
}

void refuse_as_pixels(const Error& cause) {
  throw Error(fmt::format(
      "{}. If these are no pixels, --divisor 1 gives them to the model as stored", cause.what()));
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
    refuse_as_pixels(error);
  }
}

}  // namespace datasets
