// This gradient sums over channels, so all of a band's dy has one scale, and the weight's steps go
// into dy before it is rounded.
#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

#include "core/kernels/layout.hpp"
#include "core/kernels/rounded_conv.hpp"
#include "kernels/adjoint.hpp"
#include "kernels/integer/dots.hpp"
#include "kernels/integer/stochastic.hpp"
#include "kernels/integer/weave.hpp"

namespace stepgrad::detail::kernels::rounded {
namespace {

// The weight as Columns for the input's channels. A lane holds four output channels of one tap.
// Each phase is a product of its own, with its stretch of the lanes. But if the channels of all
// phases fit one group, as in a strided stem, they are the columns of a single product.
class TurnedWeight {
 public:
  TurnedWeight(const Adjoint& adjoint, const Tensor& levels, int64_t pixel_bytes);

  int64_t products() const { return std::ssize(starts) - 1; }
  int64_t lanes(int64_t product) const { return starts[product + 1] - starts[product]; }

  int64_t phases_in_each = 1;
  Shape offsets;       // Of each lane from a corner, in bytes.
  Shape starts = {0};  // Of each product's lanes, and their end.
  Columns columns = {};

 private:
  void pack(const Tensor& levels, const Shape& taps);

  Buffer packed_;
};

// Channels-last [output channel, phase * input channel, tap of over_dy], with zeros for the taps
// that a phase lacks.
Tensor phases_as_channels(const Adjoint& adjoint, const Tensor& levels, const Shape& offsets) {
  const ConvGeometry& g = adjoint.forward;
  const int64_t width = std::ssize(adjoint.phases) * g.in_channels;
  const Tensor merged = zeros({g.out_channels, std::ssize(offsets), 1, width}, DType::Int8);
  const std::byte* from = bytes(levels);
  std::byte* to = mutable_bytes(merged);
  for (const Adjoint::Phase& phase : adjoint.phases) {
    for (size_t i = 0; i < phase.taps.size(); ++i) {
      const int64_t tap = std::ranges::find(offsets, phase.offsets[i]) - offsets.begin();
      for (int64_t c = 0; c < g.out_channels; ++c) {
        std::copy_n(from + (c * g.kernel.h * g.kernel.w + phase.taps[i]) * g.in_channels,
                    g.in_channels, to + (c * std::ssize(offsets) + tap) * width);
      }
    }
    to += g.in_channels;
  }
  return permute(merged, {0, 3, 1, 2});
}

TurnedWeight::TurnedWeight(const Adjoint& adjoint, const Tensor& levels, int64_t pixel_bytes) {
  const int64_t phases = std::ssize(adjoint.phases);
  const auto add_product = [&](const Shape& of_taps) {
    const Shape of_lanes = lane_offsets(of_taps, pixel_bytes);
    offsets.insert(offsets.end(), of_lanes.begin(), of_lanes.end());
    starts.push_back(std::ssize(offsets));
  };
  const ConvGeometry& g = adjoint.forward;
  if (phases > 1 && phases * g.in_channels <= kGroup && g.dilation == Pair(1)) {
    phases_in_each = phases;
    const Shape all = tap_offsets(adjoint.over_dy, pixel_bytes);
    add_product(all);
    pack(phases_as_channels(adjoint, to_channels_last(levels), all),
         positions(std::ssize(all), 0, std::ssize(all)));
    return;
  }
  Shape taps;
  for (const Adjoint::Phase& phase : adjoint.phases) {
    taps.insert(taps.end(), phase.taps.begin(), phase.taps.end());
    add_product(phase.offsets);
  }
  pack(to_channels_last(levels), taps);
}

void TurnedWeight::pack(const Tensor& levels, const Shape& taps) {
  const int64_t outputs = levels.size(0);
  const int64_t inputs = levels.size(1);
  const int64_t row = levels.numel() / outputs;
  const int64_t per_tap = ceil_div(outputs, kLane);
  const int64_t group_lanes = starts.back() * kGroup;
  const int64_t whole = inputs / kGroup;
  packed_ = allocate(ceil_div(inputs, kGroup) * group_lanes * kLane);
  columns = {packed_.get(), group_lanes * kLane};
  const std::byte* weights = bytes(levels);
  const std::vector<std::byte> none(inputs);
  parallel_for(starts.back(), inputs + 64, [&](int64_t begin, int64_t end) {
    for (int64_t lane = begin; lane < end; ++lane) {
      std::array<const std::byte*, kLane> rows = {};
      for (int64_t i = 0; i < kLane; ++i) {
        const int64_t c = lane % per_tap * kLane + i;
        rows.at(i) = c < outputs ? weights + c * row + taps[lane / per_tap] * inputs : none.data();
      }
      uint32_t* to = reinterpret_cast<uint32_t*>(packed_.get()) + lane * kGroup;
      weave(rows, {whole, kGroup, kGroup, group_lanes}, 0, to);
      if (inputs % kGroup == 0) continue;
      for (const std::byte*& from : rows) from += whole * kGroup;
      std::fill_n(to + whole * group_lanes, kGroup, 0);
      weave(rows, {1, inputs % kGroup, 0, 0}, 0, to + whole * group_lanes);
    }
  });
}

// Rounds a band's dy to unsigned codes, whose zero is reach + 1. Returns their step.
float stage_rounded(const Numbers& dy, const Pieces& pieces, const std::vector<float>& steps,
                    int reach, int64_t pixel_bytes, std::byte* staged) {
  const int64_t channels = std::ssize(steps);
  const auto part = [&](int64_t pixel, int64_t pixels) {
    return GradientPart{dy, channels, pixel, pixels, 0, channels};
  };
  int64_t first = INT64_MAX;
  int64_t end = 0;
  for (const Piece& piece : pieces) {
    if (piece.from == Piece::kBlank) continue;
    first = std::min(first, piece.from);
    end = piece.from + piece.count;
  }
  std::vector<float> factors(channels);
  if (first < end) raise_to_largest(part(first, end - first), factors.data());
  uint32_t largest = 0;  // As bits, where NaN lies above all numbers.
  for (int64_t c = 0; c < channels; ++c)
    largest = std::max(largest, std::bit_cast<uint32_t>(factors[c] * steps[c]));
  const float step = step_for(std::bit_cast<float>(largest), reach);
  const float inverse = 1 / step;
  for (int64_t c = 0; c < channels; ++c) factors[c] = steps[c] * inverse;

  const Rounding rounding{factors.data(), stirred(stirred(0, step), step)};
  const auto zero = static_cast<uint8_t>(reach + 1);
  for (const Piece& piece : pieces) {
    std::byte* to = staged + piece.to * pixel_bytes;
    if (piece.from == Piece::kBlank)
      std::fill_n(to, piece.count * pixel_bytes, std::byte{zero});
    else
      round_to_bytes(part(piece.from, piece.count), rounding, zero, to, pixel_bytes);
  }
  return step;
}

}  // namespace

// The bands are the same on any number of threads, and so is the result.
void input_gradient(const IntegerConvSpec& spec, int64_t images, const Numbers& dy,
                    const Tensor& levels, const std::vector<float>& steps, const Results& dx) {
  const ConvGeometry& g = spec.geometry;
  const int reach = reach_for({UINT8_MAX, spec.largest_level});
  const int64_t pixel_bytes = round_up(g.out_channels, kLane);
  const Adjoint adjoint(g, pixel_bytes);
  const TurnedWeight weight(adjoint, levels, pixel_bytes);
  const int64_t phases = std::ssize(adjoint.phases);
  const Blocks blocks(g.in_channels);
  std::vector<Arithmetic> arithmetics;
  arithmetics.reserve(weight.products());
  for (int64_t product = 0; product < weight.products(); ++product) {
    arithmetics.push_back(arithmetic_for(2 * reach + 1, spec.largest_level,
                                         weight.columns.from(0, weight.starts[product]),
                                         weight.lanes(product), blocks.groups));
  }
  const Bands bands(adjoint.over_dy, images,
                    {.rows = dense_band_rows(adjoint.over_dy), .multiple = 2});
  const int64_t cost =
      bands.most_outputs() * blocks[0].groups * (weight.starts.back() + phases * kGroup);
  parallel_for(bands.count() * blocks.count, cost, [&](int64_t begin, int64_t end) {
    const Scratch<std::byte> staged(bands.most_inputs() * pixel_bytes);
    const Scratch<float> sums(Dots::room_for(Dots::kPanel));
    const Scratch<int64_t> corners(bands.most_outputs());
    const Scratch<int64_t> places(bands.most_outputs() * phases);
    // What dy's zero adds, by product and column; NaN until a block needs it.
    std::vector<float> zero_sums(weight.products() * blocks.groups * kGroup, NAN);
    float step = 0;
    const auto on_new_band = [&](const Band& band) {
      bands.find_corners(band, pixel_bytes, corners.data());
      adjoint.find_places(band, places.data());
      step = stage_rounded(dy, bands.pieces(band), steps, reach, pixel_bytes, staged.data());
    };
    bands.for_items(blocks.count, begin, end, on_new_band, [&](const Band& band, int64_t index) {
      const Block block = blocks[index];
      for (int64_t product = 0; product < weight.products(); ++product) {
        const int64_t lane = weight.starts[product];
        const int64_t lanes = weight.lanes(product);
        const Arithmetic& arithmetic = arithmetics[product];
        const Columns columns = weight.columns.from(block.group(), lane);
        float* base = &zero_sums[product * blocks.groups * kGroup + block.channel];
        if (std::isnan(*base))
          sum_constant(reach + 1, lanes, columns, block.groups, arithmetic, base);
        for_panels(band.pixels, Dots::kPanel, [&](int64_t first, int64_t pixels) {
          sum_dots({staged.data(), corners.data() + first, pixels, weight.offsets.data() + lane,
                    lanes, columns, block.groups, sums.data()},
                   arithmetic);
          for (int64_t i = 0; i < weight.phases_in_each; ++i) {
            const int64_t column = i * block.channels;
            scatter(
                {sums.data() + column, block.width(), first, pixels, block.channel, block.channels},
                places.data() + (product + i) * band.pixels, base + column, step, g.in_channels,
                dx);
          }
        });
      }
    });
  });
}

}  // namespace stepgrad::detail::kernels::rounded
