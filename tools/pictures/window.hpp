#pragma once

#include <optional>

#include <stepgrad/core/pair.hpp>
#include <stepgrad/core/tensor.hpp>

namespace pictures {

/// The size of a picture whose shorter side is scaled to `shorter`, or without that, of one that is
/// scaled until it just covers the window.
stepgrad::Pair scaled_size(stepgrad::Pair size, stepgrad::Pair window,
                           std::optional<int64_t> shorter);

/// The centre of a uint8 picture [1, C, H, W] after it is scaled to a size that covers the window.
/// The filter, the rounding and the cut are those of torchvision's Resize and CenterCrop on
/// Pillow's images: bilinear, with antialiasing.
stepgrad::Tensor cut_window(const stepgrad::Tensor& picture, stepgrad::Pair scaled,
                            stepgrad::Pair window);

}  // namespace pictures
