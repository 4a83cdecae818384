#pragma once

#include <stepgrad/autograd/shape.hpp>
#include <stepgrad/core/pair.hpp>

namespace stepgrad {

/// A convolution's padding: one number, `{height, width}`, `same()` or `uneven(...)`.
struct Padding {
  constexpr Padding(int64_t all = 0) : before(all), after(all) {}
  constexpr Padding(int64_t height, int64_t width) : before(height, width), after(height, width) {}
  constexpr Padding(Pair both) : before(both), after(both) {}

  /// Pads so that the output has ceil(input / stride) positions, with any odd one after.
  static constexpr Padding same() {
    Padding padding;
    padding.automatic = true;
    return padding;
  }
  /// Pads by `{top, left}` and `{bottom, right}`.
  static constexpr Padding uneven(Pair top_left, Pair bottom_right) {
    Padding padding(top_left);
    padding.after = bottom_right;
    return padding;
  }

  Pair before;
  Pair after;
  bool automatic = false;
};

/// The options of `conv2d` and its layer; only the layer reads `bias`.
struct Conv2dOptions {
  Pair stride = 1;
  Padding padding = 0;
  Pair dilation = 1;
  int64_t groups = 1;
  bool bias = true;
  PaddingMode padding_mode = PaddingMode::Zeros;
};

/// The options of `conv1d` and its layer; `Padding::uneven(left, right)` pads the ends differently.
struct Conv1dOptions {
  int64_t stride = 1;
  Padding padding = 0;
  int64_t dilation = 1;
  int64_t groups = 1;
  bool bias = true;
  PaddingMode padding_mode = PaddingMode::Zeros;
};

/// The options of `conv_transpose2d` and its layer; only the layer reads `bias`.
struct ConvTranspose2dOptions {
  Pair stride = 1;
  Pair padding = 0;
  Pair output_padding = 0;
  int64_t groups = 1;
  bool bias = true;
  Pair dilation = 1;
};

// Each of these sums exactly, on integer kernels, when its input and weight come from quanters
// of the formats that docs/deployment.md calls exact.

/// x [N, in, H, W] with weight [out, in / groups, kH, kW] and an optional bias [out].
Tensor conv2d(const Tensor& x, const Tensor& weight, const Tensor& bias = {},
              const Conv2dOptions& options = {});
/// x [N, in, L] with weight [out, in / groups, k] and an optional bias [out].
Tensor conv1d(const Tensor& x, const Tensor& weight, const Tensor& bias = {},
              const Conv1dOptions& options = {});
/// x [N, in, H, W] with weight [in, out / groups, kH, kW] and an optional bias [out].
Tensor conv_transpose2d(const Tensor& x, const Tensor& weight, const Tensor& bias = {},
                        const ConvTranspose2dOptions& options = {});
/// x [..., in] with weight [out, in] and an optional bias [out].
Tensor linear(const Tensor& x, const Tensor& weight, const Tensor& bias = {});

}  // namespace stepgrad
