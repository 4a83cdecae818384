#pragma once

#include "core/kernels/chain.hpp"
#include "core/parallel.hpp"

namespace stepgrad::detail::kernels {

/// Of an Estimate, for each of its channels.
constexpr int64_t kEstimateBytes = 5 * sizeof(float);

/// A piece of a chain's work. Kernels walk it channel vector by
/// channel vector, so that whatever belongs to a channel stays in registers.
struct Tile {
  int64_t in;      ///< The first element in the source and the residual.
  int64_t out;     ///< The first element in the result.
  int64_t pixels;  ///< Of the result.
  int64_t channels;
  int64_t stride;       ///< From one pixel to the next.
  int64_t ahead;        ///< From this tile to the next.
  int64_t channel = 0;  ///< The first.
};

/// Cuts a chain into tiles: rows of the result when it pools, otherwise runs of pixels. When
/// nothing depends on the channel, any kGroup elements make a pixel.
class Tiles {
 public:
  /// What a tile has at least. It must repay loading each channel's numbers, and adding up the
  /// lanes.
  struct Size {
    int64_t elements;
    int64_t pixels;
  };

  /// `by_channel` says that the pass needs to know the channels even if the chain does not.
  explicit Tiles(const Chain& chain, bool by_channel = false, Size least = {8192, 32})
      : pool_(chain.stages.pool),
        channels_(by_channel || pool_ || !chain.stages.scale.empty() || !chain.stages.shift.empty()
                      ? chain.channels
                      : kGroup),
        pixels_(chain.pixels * chain.channels / channels_),
        rest_(chain.pixels * chain.channels % channels_),
        each_(pool_ ? 2 * chain.width : std::max(least.pixels, least.elements / channels_)) {}

  /// Makes the tiles alike, and their count a multiple of `threads`.
  void share_among(int64_t threads) {
    if (!pool_ && pixels_ > 0)
      each_ = ceil_div(pixels_, ceil_div(pixels_, each_ * threads) * threads);
  }

  int64_t count() const { return (pixels_ == 0 ? 0 : ceil_div(pixels_, each_)) + (rest_ > 0); }
  int64_t channels() const { return channels_; }
  int64_t cost() const { return std::min(each_, pixels_) * channels_; }

  Tile operator[](int64_t index) const {
    const int64_t first = std::min(index * each_, pixels_);
    const int64_t pixels = std::min(each_, pixels_ - first);
    const int64_t in = first * channels_;
    if (pool_) return {in, in / 4, pixels / 4, channels_, channels_, cost()};
    if (pixels == 0) return {in, in, 1, rest_, channels_, 0};
    return {in, in, pixels, channels_, channels_, cost()};
  }

 private:
  bool pool_;
  int64_t channels_;
  int64_t pixels_;
  int64_t rest_;  // Elements that fill no pixel.
  int64_t each_;  // Pixels in a tile.
};

}  // namespace stepgrad::detail::kernels
