#pragma once

#include <cstdint>

#include <stepgrad/core/tensor.hpp>

namespace stepgrad {

/// How a new position gets its value: from one old position, or from the two around it on each
/// axis.
enum class InterpolationMode : uint8_t { Nearest, Linear };

/// With `align_corners`, which is for Linear, the first and last positions stay where they are.
struct InterpolateOptions {
  InterpolationMode mode = InterpolationMode::Nearest;
  bool align_corners = false;
};

/// Gives the axes of [N, C, ...] after the channels these sizes, as PyTorch's `interpolate` does.
Tensor interpolate(const Tensor& x, const Shape& sizes, InterpolateOptions options = {});

}  // namespace stepgrad
