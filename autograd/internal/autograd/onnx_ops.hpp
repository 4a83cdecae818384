#pragma once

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
/// ONNX's ways to find the position that is nearest to a coordinate.
enum class Nearest : uint8_t { RoundPreferFloor, RoundPreferCeil, Floor, Ceil };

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
