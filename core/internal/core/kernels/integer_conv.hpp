#pragma once

#include <memory>

#include <stepgrad/core/grid.hpp>

#include "core/kernels/conv.hpp"

namespace stepgrad::detail::kernels {

/// The exact sums of (input code - zero point) * weight level, each rounded once to float32.
/// They must fit 32 bits; what is added on the way to them wraps around.
/// A matrix product is the 1x1 convolution of 1x1 images.
class IntegerConv {
 public:
  /// `levels` are int8 or int16 in the weight's shape. `geometry.input` counts the input after
  /// `spacing - 1` zeros are put between its pixels, which is how a transposed convolution runs.
  IntegerConv(const ConvGeometry& geometry, const Tensor& levels, Format input, int zero_point,
              Pair spacing = 1);
  ~IntegerConv();

  /// Channels-last codes to channels-last sums. Threads may call this at once.
  void run(const std::byte* codes, int64_t images, float* sums) const;

 private:
  struct Plan;
  std::unique_ptr<Plan> plan_;
};

}  // namespace stepgrad::detail::kernels
