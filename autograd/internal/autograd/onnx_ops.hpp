#pragma once

#include <array>
#include <string_view>
#include <vector>

#include <stepgrad/autograd/interpolate.hpp>

// Ops that ONNX files need and that have no public function. All have gradients.
namespace stepgrad::detail {

Tensor erf(const Tensor& x);
Tensor ceil(const Tensor& x);

/// ONNX's Gather: the axes of the integer `indices` take the place of `axis`, and a negative index
/// counts from the end. Either operand may depend on a graph's input.
Tensor gather(const Tensor& x, int axis, const Tensor& indices);

/// `x` broadcast to [batch, sizes...], where the batch is axis 0 of `like`, whose values are not
/// read. A size of -1 is that of `x`.
Tensor expand_batch(const Tensor& x, const Tensor& like, const Shape& sizes);

/// ONNX's ways to find the old coordinate of a new position.
enum class Coordinates : uint8_t {
  HalfPixel,
  PytorchHalfPixel,
  HalfPixelSymmetric,
  AlignCorners,
  Asymmetric,
};
/// Their names in ONNX and in model files, in the same order.
inline constexpr std::array<std::string_view, 5> kCoordinatesNames = {
    "half_pixel", "pytorch_half_pixel", "half_pixel_symmetric", "align_corners", "asymmetric"};

/// ONNX's ways to find the position that is nearest to a coordinate.
enum class Nearest : uint8_t { RoundPreferFloor, RoundPreferCeil, Floor, Ceil };
/// Their names in ONNX and in model files, in the same order.
inline constexpr std::array<std::string_view, 4> kNearestNames = {
    "round_prefer_floor", "round_prefer_ceil", "floor", "ceil"};

struct ResizedAxis {
  int axis = 0;
  int64_t size = 1;
  float scale = 0;  ///< New positions for each old one; 0 for the ratio of the sizes.
};

struct ResizeOptions {
  InterpolationMode mode = InterpolationMode::Nearest;
  Coordinates coordinates = Coordinates::HalfPixel;
  Nearest nearest = Nearest::RoundPreferFloor;
};

/// ONNX's Resize, without antialiasing.
Tensor resize(const Tensor& x, const std::vector<ResizedAxis>& axes, ResizeOptions options);

}  // namespace stepgrad::detail
