#pragma once

#include <cstdint>

#include <stepgrad/core/tensor.hpp>

namespace stepgrad {

/// How a new position gets its value: from one old position, or from the two around it on each
/// axis.
enum class Interpolation : uint8_t { Nearest, Linear };

/// With `align_corners`, which is for Linear, the first and last positions stay where they are.
struct UpsampleOptions {
  Interpolation mode = Interpolation::Nearest;
  bool align_corners = false;
};

/// Gives the axes of [N, C, ...] after the channels these sizes, as PyTorch's `interpolate` does.
Tensor upsample(const Tensor& x, const Shape& sizes, UpsampleOptions options = {});

}  // namespace stepgrad
