#pragma once

#include "kernels/bands.hpp"

// The depthwise kernels in float take one group of channels at a time. They stage a band of it as a
// plane of floats, [pixel, channel in the group], which fits the first-level cache.
namespace stepgrad::detail::kernels::depthwise {

/// One group of an image's channels.
struct Channels {
  Numbers image;
  int64_t stride;  ///< From one pixel to the next; if it is 1, the only channel fills the group.
  int64_t first;
};

void stage(const Channels& from, const Pieces& pieces, float* plane);

/// The rows for a band: what the first-level cache holds of one group, but
/// enough that staging those which bands share costs little.
inline int64_t plane_rows(const ConvGeometry& g) {
  constexpr int64_t kPlanePixels = 384;
  const int64_t per_row = g.padded().h * g.padded().w / g.output().h;
  return std::max(kPlanePixels / per_row, 2 * (g.reach().h - 1) / g.stride.h);
}

inline int64_t taps_in(const ConvGeometry& g) { return g.kernel.h * g.kernel.w; }

}  // namespace stepgrad::detail::kernels::depthwise
