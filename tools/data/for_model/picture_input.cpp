#include "data/for_model/picture_input.hpp"

#include <algorithm>

#include <stepgrad/stepgrad.hpp>

#include "core/fail.hpp"
#include "core/parallel.hpp"
#include "data/for_model/shapes.hpp"
#include "data/text.hpp"
#include "pictures/window.hpp"

using namespace stepgrad;
using detail::fail;

namespace datasets {
namespace {

// For `parallel_for`: even the smallest picture has a file to open.
constexpr int64_t kPictureCost = 1 << 20;

[[noreturn]] void refuse_input(const std::string& source, const quant::ValueInfo& input) {
  fail(
      source,
      "a picture needs an input of float32 [N, 1 or 3, H, W], [N, H, W, 1 or 3] or [N, H, W], or a "
      "flat one of as many values as it has pixels, but the model's is {} {}; give arrays",
      to_string(input.dtype), to_string(input.shape));
}

}  // namespace

PictureInput::PictureInput(const Intake& intake, const quant::ValueInfo& input,
                           const std::string& source)
    : input_(input),
      options_{.invert = intake.request.invert, .transpose = intake.request.transpose},
      resize_(intake.preprocessing.resize),
      as_pixels_(intake.as_pixels() && input.dtype == DType::Float32) {
  const Shape& shape = input.shape;
  if (input.dtype != DType::Float32 && input.dtype != DType::UInt8) refuse_input(source, input);
  if (is_image_shape(shape)) {
    channels_last_ = channel_axis_of(shape) == 3;
    options_.channels = shape[channels_last_ ? 3 : 1];
    window_ = channels_last_ ? Pair(shape[1], shape[2]) : Pair(shape[2], shape[3]);
  } else if (shape.size() == 3) {
    window_ = Pair(shape[1], shape[2]);
  } else if (shape.size() != 2) {
    refuse_input(source, input);
  }
  if (window_ && resize_ && *resize_ < std::min(window_->h, window_->w)) {
    throw Error(
        fmt::format("--resize {} leaves pictures smaller than the model's {}x{}; give {} or more",
                    *resize_, window_->h, window_->w, std::min(window_->h, window_->w)));
  }
}

Tensor PictureInput::windowed(const Tensor& picture, const std::string& path) const {
  const Pair size(picture.size(2), picture.size(3));
  if (!window_) {
    if (picture.numel() != input_.shape[1]) refuse_input(path, input_);
    return picture;
  }
  if (as_pixels_) return size == *window_ ? picture : adaptive_avg_pool2d(picture, *window_);
  const Pair scaled = pictures::scaled_size(size, *window_, resize_);
  if (scaled.h < window_->h || scaled.w < window_->w) {
    fail(path,
         "--resize makes it {}x{}, which does not cover the model's {}x{}; raise --resize, or "
         "leave it out",
         scaled.h, scaled.w, window_->h, window_->w);
  }
  return pictures::cut_window(picture, scaled, *window_);
}

Tensor PictureInput::read(const std::string& path, Notes* notes) const {
  const Tensor picture =
      as_pixels_ ? pictures::read(path, options_) : pictures::read_levels(path, options_);
  const Tensor x = cast(windowed(picture, path), input_.dtype);
  if (notes != nullptr && x.shape() != picture.shape()) {
    notes->push_back(printable(
        fmt::format("{}: {} from {}x{} to {}x{}.", path, as_pixels_ ? "resized" : "resized and cut",
                    picture.size(2), picture.size(3), x.size(2), x.size(3))));
  }
  if (notes != nullptr && std::ranges::max(cast(x, DType::Float32).read<float>()) == 0) {
    notes->push_back(printable(fmt::format("{}: the model sees only black; try {} --invert.", path,
                                           options_.invert ? "without" : "with")));
  }
  return reshape(channels_last_ ? permute(x, {0, 2, 3, 1}) : x, batch_shape(input_.shape, 1));
}

Tensor PictureInput::read(const std::vector<std::string>& paths,
                          std::span<const int64_t> indices) const try {
  const Tensor batch = zeros(batch_shape(input_.shape, std::ssize(indices)), input_.dtype);
  const auto bytes = batch.write_bytes();
  detail::parallel_for(std::ssize(indices), kPictureCost, [&](int64_t first, int64_t last) {
    for (int64_t i = first; i < last; ++i) {
      const auto one = read(paths[indices[i]]).read_bytes();
      std::ranges::copy(one, bytes.data() + i * one.size());
    }
  });
  return batch;
} catch (const Error& error) {
  throw Error(printable(error.what()));
}

bool is_picture(const std::filesystem::path& path) {
  return is_among(lowered(path.extension().string()),
                  ".png .jpg .jpeg .gif .bmp .tif .tiff .webp .heic") ||
         pictures::is_picture(path);
}

Tensor read_picture_for(const Consumer& model, size_t input, const std::filesystem::path& path,
                        const Request& request, Notes& notes) {
  Intake intake(model, request, Purpose::Running);
  intake.pixels = intake.pixels.value_or(true);
  const quant::ValueInfo& wanted = model.inputs.at(input);
  const PictureInput reader(intake, wanted, path.string());
  return Normalizer(intake.preprocessing, wanted)(reader.read(path.string(), &notes));
}

}  // namespace datasets
