#pragma once

#include <span>

#include "c/program.hpp"

// A convolution's weights as its kernel reads them, and the proofs that let products share a
// register. The fields are those of kernels/product.h and kernels/depthwise.h.
namespace stepgrad::quant::c {

using Levels = std::span<const int16_t>;

/// The levels of one output channel.
Levels row_of(const Convolution& conv, int64_t channel);

/// The totals of the negative and of the positive levels, both as magnitudes.
std::pair<int64_t, int64_t> weight_by_sign(Levels levels);

struct ProductLayout {
  struct Chunk {
    int64_t steps;
    int64_t bias;
  };

  /// `input_slot` is 0 if the input may not be read by words.
  ProductLayout(const Convolution& conv, int input_slot);
  int64_t scratch_words() const;

  bool by_words;
  int64_t pixels;
  int bits;
  int slot;
  int64_t steps;
  std::vector<Chunk> chunks;
  std::vector<uint32_t> weights;
  std::vector<int16_t> weight_zeros;  ///< Empty if all are 0; `offsets` likewise.
  std::vector<int32_t> offsets;
};

struct DepthwiseLayout {
  explicit DepthwiseLayout(const Convolution& conv);
  int64_t scratch_words() const { return ring * width + words; }

  int together = 1;
  int64_t ring;
  int64_t width;
  int64_t words;  ///< Of one channel's unpacked weights.
  std::vector<uint8_t> weights;
  std::vector<int16_t> weight_zeros;
};

/// A list with `each` entries for every output channel, with each group padded to four channels.
template <class T>
std::vector<T> padded_to_fours(const std::vector<T>& list, const Convolution& conv,
                               int64_t each = 1) {
  const detail::kernels::ConvGeometry& g = conv.spec.geometry;
  const int64_t outputs = g.out_channels / g.groups;
  std::vector<T> padded;
  for (auto group = list.begin(); group != list.end(); group += outputs * each) {
    padded.insert(padded.end(), group, group + outputs * each);
    // With the last channel's numbers, the spare ones are as harmless as it is.
    for (int64_t spare = outputs; spare % 4 != 0; ++spare)
      padded.insert(padded.end(), group + (outputs - 1) * each, group + outputs * each);
  }
  return padded;
}

}  // namespace stepgrad::quant::c
