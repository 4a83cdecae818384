#include "data/arrays.hpp"

#include <algorithm>

#include <stepgrad/autograd/shape.hpp>

#include "core/fail.hpp"
#include "data/guess/pixels.hpp"

using namespace stepgrad;
using detail::fail;

namespace datasets {
namespace {

[[noreturn]] void refuse(const Array& array, std::string_view wanted) {
  fail(array.source, "it holds {} {}, not {}", to_string(array.values.dtype()),
       to_string(array.values.shape()), wanted);
}

bool is_vector(const Tensor& x) { return x.rank() > 0 && x.numel() == x.size(0); }

// The place of the one 1 among zeros.
std::optional<int64_t> hot_place(std::span<const double> row) {
  const auto hot = std::ranges::find(row, 1);
  if (hot == row.end() || std::ranges::count(row, 0) != std::ssize(row) - 1) return std::nullopt;
  return hot - row.begin();
}

}  // namespace

Tensor as_bytes(const Array& images, Reading& reading) {
  const Tensor& values = images.values;
  if (values.dtype() == DType::UInt8 && reading.options.pixel_max == 0 &&
      std::ranges::any_of(values.read<uint8_t>(), [](uint8_t pixel) { return pixel > 1; })) {
    return values;
  }
  Pixels pixels(images.source, "image", reading);
  const int64_t each = values.numel() / values.size(0);
  // A few images at a time, so that no second copy of them all is made in float.
  const int64_t stride = 1 + (1 << 16) / each;
  for (int64_t image = 0; image < values.size(0);) {
    const auto some = cast(slice(values, 0, image, image + stride), DType::Float32).read<float>();
    for (size_t start = 0; start < some.size(); start += each) {
      ++image;
      for (const float value : some.subspan(start, each)) pixels.add(value, image);
    }
  }
  return tensor(pixels.finish(), values.shape());
}

Tensor images_of(const Array& images, Reading& reading) {
  const Tensor& x = images.values;
  const auto may_be_channels = [&](int axis) { return x.size(axis) == 1 || x.size(axis) == 3; };
  if (x.rank() < 2 || x.rank() > 4 || x.numel() == 0 ||
      (x.rank() == 4 && !may_be_channels(1) && !may_be_channels(3))) {
    refuse(images, "images as [N, pixels], [N, H, W], or with 1 or 3 channels first or last");
  }
  if (x.rank() == 2) {
    const auto [height, width] = image_size(images.source, x.size(1), reading.options);
    return reshape(as_bytes(images, reading), {x.size(0), 1, height, width});
  }
  if (x.rank() == 3) return unsqueeze(as_bytes(images, reading), 1);
  if (!may_be_channels(3) || x.size(1) == 1) return as_bytes(images, reading);
  if (x.size(1) == 3 && x.size(3) == 3)
    refuse(images, "images whose channels can be told from their rows and columns");
  return permute(as_bytes(images, reading), {0, 3, 1, 2});
}

Labels labels_of(const Array& array, const std::string& unit) {
  const Tensor& y = array.values;
  if (!is_vector(y) && y.rank() != 2) refuse(array, "labels as [N] or one-hot as [N, classes]");
  Labels labels(array.source, unit);
  const auto values = cast(y, DType::Float64).read<double>();
  const int64_t width = y.numel() / y.size(0);
  for (int64_t i = 0; i < y.size(0); ++i) {
    const auto row = values.subspan(i * width, width);
    if (width == 1) {
      labels.add(fmt::format("{}", row[0]), i + 1);
      continue;
    }
    const std::optional<int64_t> hot = hot_place(row);
    if (!hot) fail(array.source, "the labels of {} {} are not one 1 among zeros", unit, i + 1);
    labels.add(std::to_string(*hot), i + 1);
  }
  return labels;
}

Part read_arrays(const Array& images, const Array& labels, Reading& reading) {
  const Tensor bytes = images_of(images, reading);
  if (labels.values.rank() == 0) refuse(labels, "a label for each image");
  if (labels.values.size(0) != bytes.size(0)) {
    fail(labels.source, "it holds {} labels for {} images", labels.values.size(0), bytes.size(0));
  }
  return {images.source, bytes, labels_of(labels, "image")};
}

bool is_one_hot(const Tensor& x) {
  const auto values = cast(x, DType::Float64).read<double>();
  const size_t width = values.size() / x.size(0);
  for (size_t start = 0; start < values.size(); start += width) {
    if (!hot_place(values.subspan(start, width))) return false;
  }
  return width > 1;
}

bool looks_like_labels(const Tensor& x) {
  return is_vector(x) || (x.rank() == 2 && x.numel() > 0 &&
                          hot_place(cast(slice(x, 0, 0, 1), DType::Float64).read<double>()));
}

}  // namespace datasets
