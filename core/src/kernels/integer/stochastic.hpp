#pragma once

#include <algorithm>
#include <bit>

#include "kernels/integer/dots.hpp"
#include "kernels/transpose.hpp"

// A gradient on its way to bytes, and the sums of its products on their way back to floats.
namespace stepgrad::detail::kernels::rounded {

/// About how many pixels of each of four images share their scales, for the weight's gradient.
constexpr int64_t kBandPixels = 256;

/// The largest magnitude of dy's codes: 7 bits where pairs of products of 8 would saturate.
inline int reach_for(const Arithmetic& with_8_bits) { return with_8_bits.words ? 63 : 127; }

/// The step between dy's codes. One that is not finite makes the results NaN.
inline float step_for(float largest, int reach) {
  return std::max(largest, 1e-30F) / static_cast<float>(reach);
}

/// A seed that also depends on every bit of a number.
inline uint32_t stirred(uint32_t seed, float number) {
  seed = (seed ^ std::bit_cast<uint32_t>(number)) * 0x9E3779B1;
  return seed ^ seed >> 15;
}

/// Some channels of a run of a gradient's pixels.
struct GradientPart {
  Numbers dy;
  int64_t stride;  ///< All its channels.
  int64_t pixel;
  int64_t pixels;
  int64_t channel;
  int64_t channels;
};

/// Raises each channel's entry to its largest magnitude, or to NaN.
void raise_to_largest(const GradientPart& part, float* largest);

/// Stochastic rounding of dy * factors[channel], which must lie within 127 of 0. The noise follows
/// from the seed and the element's position.
struct Rounding {
  const float* factors;
  uint32_t seed;
};

/// Writes each code plus `zero`, with pixels that lie `stride` bytes apart.
void round_to_bytes(const GradientPart& part, const Rounding& rounding, uint8_t zero, std::byte* to,
                    int64_t stride);

/// Writes one group of Columns with a lane for each pixel, which holds its signed code and those of
/// the pixels one, two and three times `apart` further on. Pixels from `end` on give 0.
void round_to_lanes(const GradientPart& part, const Rounding& rounding, int64_t apart, int64_t end,
                    uint32_t* to);

/// Writes (sum - base[column]) * scale for a panel whose `pixel` counts in `places`.
void scatter(const Panel& panel, const int64_t* places, const float* base, float scale,
             int64_t channels, const Results& dx);

/// Adds (sum - base[column]) * scales[column] to [group of columns, run, column in the group], or
/// writes it there. `to_stride` is that of the groups.
void add_scaled(const float* sums, const Runs2d& runs, const float* base, const float* scales,
                bool adds, float* to);

}  // namespace stepgrad::detail::kernels::rounded
