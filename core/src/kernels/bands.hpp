#pragma once

#include <algorithm>

#include "core/kernels/chain.hpp"
#include "core/kernels/conv.hpp"
#include "core/parallel.hpp"
#include "kernels/scratch.hpp"

// What our convolutions share. They stack the padded images of a batch on top of each other, and
// take a few rows at a time: they copy those with their border into scratch memory, which spares
// all border cases. A window is then its corner plus a list of offsets, whatever the kernel's size,
// stride and dilation.
namespace stepgrad::detail::kernels {

/// Some whole rows of the output, which may belong to several images.
struct Band {
  int64_t pixel;  ///< The first of the output.
  int64_t pixels;
  int64_t top;  ///< The first row of the padded input that its windows read.
  int64_t rows;
};

/// Pixels side by side in a band's padded input.
struct Piece {
  static constexpr int64_t kBlank = -1;

  int64_t to = 0;
  int64_t count = 0;
  int64_t from = kBlank;  ///< The first of them among the given pixels of all images.
};
using Pieces = std::vector<Piece>;

class Bands {
 public:
  struct Options {
    int64_t rows = 1;       ///< About how many a band should have.
    int64_t multiple = 1;   ///< Of which the count should be one, so that threads get equal shares.
    bool in_pairs = false;  ///< Whether rows must go two by two, for pooling.
    Pair spacing = 1;       ///< As IntegerConvSpec::spacing.
  };

  /// Whether one row of windows is small enough for scratch memory of up to a kilobyte a pixel.
  static bool suit(const ConvGeometry& g) { return g.reach().h <= (1 << 18) / g.padded().w; }

  /// Padding may be negative here, and then crops.
  Bands(const ConvGeometry& geometry, int64_t images, const Options& options);

  int64_t count() const { return count_; }
  Band operator[](int64_t index) const;
  /// The most pixels that a band has, of the output and of the padded input.
  int64_t most_outputs() const { return most_outputs_; }
  int64_t most_inputs() const { return most_rows_ * g_.padded().w; }

  /// The corner of each of the band's windows, where the input's pixels lie `step` apart.
  void find_corners(const Band& band, int64_t step, int64_t* corners) const {
    find_corners(band, {g_.padded().w * step, g_.stride.w * step}, corners);
  }
  /// The same by the steps to the input's next row and to a row's next window.
  void find_corners(const Band& band, Pair steps, int64_t* corners) const;
  /// The band's padded input from start to end.
  Pieces pieces(const Band& band) const;

  /// With `each` items in a band, calls body(band, item in it) for items [begin, end), and
  /// on_new_band(band) before the first of each band.
  template <class Begin, class Body>
  void for_items(int64_t each, int64_t begin, int64_t end, const Begin& on_new_band,
                 const Body& body) const {
    for (int64_t index = begin / each; index * each < end; ++index) {
      const Band band = (*this)[index];
      on_new_band(band);
      const int64_t last = std::min(each, end - index * each);
      for (int64_t item = std::max<int64_t>(begin - index * each, 0); item < last; ++item)
        body(band, item);
    }
  }

 private:
  ConvGeometry g_;
  Pair output_;
  Pair spacing_;
  Pair given_;
  int64_t unit_;  // Rows that stay together.
  int64_t units_;
  int64_t count_;
  int64_t most_outputs_ = 0;
  int64_t most_rows_ = 0;
};

/// From the first of `count` rows and columns that lie `steps` apart to each of them, row by row.
Shape grid_offsets(Pair count, Pair steps);

/// From one tap to the next below and beside it, where the padded input's pixels lie `step` apart.
inline Pair tap_steps(const ConvGeometry& g, int64_t step) {
  return {g.dilation.h * g.padded().w * step, g.dilation.w * step};
}

/// From a window's corner to each tap, likewise.
inline Shape tap_offsets(const ConvGeometry& g, int64_t step) {
  return grid_offsets(g.kernel, tap_steps(g, step));
}

/// The pixels that a product sums before it finishes them: `wanted`, or whole pairs of rows.
inline int64_t panel_pixels(int64_t wanted, bool pools, int64_t width) {
  return pools ? round_up(wanted, 2 * width) : wanted;
}

/// Calls body(first, count) for panels of `each` rows. The last also takes a rest of fewer than
/// kLeastPanel.
constexpr int64_t kLeastPanel = 8;
template <class Body>
void for_panels(int64_t rows, int64_t each, const Body& body) {
  int64_t first = 0;
  for (; rows - first >= each + kLeastPanel; first += each) body(first, each);
  body(first, rows - first);
}

}  // namespace stepgrad::detail::kernels
