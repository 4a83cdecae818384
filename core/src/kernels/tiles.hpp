#pragma once

#include "core/kernels/chain.hpp"
#include "core/parallel.hpp"

namespace stepgrad::detail::kernels {

/// A piece of a chain's work that fits the first-level cache. Kernels walk it channel vector by
/// channel vector, so that whatever belongs to a channel stays in registers.
struct Tile {
  int64_t in;      ///< The first element in the source.
  int64_t out;     ///< The first element in the result.
  int64_t pixels;  ///< Of the result.
  int64_t channels;
};

/// Cuts a chain into tiles: rows of the result when it pools, otherwise runs of pixels, or plain
/// runs of elements when nothing depends on the channel.
class Tiles {
 public:
  /// `by_channel` says that the pass needs to know the channels even if the chain does not.
  explicit Tiles(const Chain& chain, bool by_channel = false)
      : total_(chain.pixels * chain.channels), pool_(chain.stages.pool) {
    if (by_channel || pool_ || !chain.stages.scale.empty() || !chain.stages.shift.empty())
      channels_ = chain.channels;
    if (pool_) {
      size_ = 2 * chain.width * channels_;
    } else if (channels_ > 0) {
      size_ = std::max<int64_t>(1, kElements / channels_) * channels_;
    }
  }

  int64_t count() const { return total_ == 0 ? 0 : ceil_div(total_, size_); }
  int64_t cost() const { return size_; }

  Tile operator[](int64_t index) const {
    const int64_t in = index * size_;
    const int64_t size = std::min(size_, total_ - in);
    if (pool_) return {in, in / 4, size / 4 / channels_, channels_};
    return channels_ > 0 ? Tile{in, in, size / channels_, channels_} : Tile{in, in, 1, size};
  }

 private:
  static constexpr int64_t kElements = 2048;
  int64_t total_;
  int64_t channels_ = 0;
  bool pool_;
  int64_t size_ = kElements;
};

}  // namespace stepgrad::detail::kernels
