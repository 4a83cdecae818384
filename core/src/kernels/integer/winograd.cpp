// Winograd's F(4, 3) along the rows, for kernels three wide at stride 1: four outputs from six
// products instead of twelve. With 4 bits, the transformed inputs and weights still fit bytes, and
// the fractions all wait for one exact division at the end. So the sums are those of the
// definition.
//
//   inputs  t = B d, for six pixels d    weights u = G g       24 y = A (sums of t * u)
//   B = 4  0 -5  0  1  0                 G = 1  0  0           A = 6 -4 -4  1  1  0
//       0 -4 -4  1  1  0                     1  1  1               0 -4  4  2 -2  0
//       0  4 -4 -1  1  0                     1 -1  1               0 -4 -4  4  4  0
//       0 -2 -1  2  1  0                     1  2  4               0 -4  4  8 -8 24
//       0  2 -1 -2  1  0                     1 -2  4
//       0  4  0 -5  0  1                     0  0  1
#include "core/kernels/layout.hpp"
#include "kernels/integer/dots.hpp"
#include "kernels/integer/unsigned_conv.hpp"

#ifndef STEPGRAD_INTEGER_WINOGRAD_ONCE
#define STEPGRAD_INTEGER_WINOGRAD_ONCE
namespace stepgrad::detail::kernels {

constexpr int64_t kPoints = 6;
constexpr int64_t kOutputs = 4;  // Of a tile.

// A staged band, whose rows are `tiles` * kOutputs + 2 pixels long.
struct RowsOfTiles {
  int64_t rows;
  int64_t tiles;
  int64_t channels;
  uint8_t bias;  // It keeps every t from being negative.
};

// The sums of some tiles, as [point, tile, column].
struct PointSums {
  const float* sums;
  int64_t point_stride;
  int64_t columns;
  int64_t first;  // Of the band's tiles.
  int64_t count;
  int64_t width;  // Of the output.
};

}  // namespace stepgrad::detail::kernels
#endif

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/integer/winograd.cpp"
#include <hwy/foreach_target.h>

#include "kernels/simd-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace stepgrad::detail::kernels::HWY_NAMESPACE {
namespace {

// To [row, tile, point, channel]. Bytes wrap around on the way.
void transform_inputs(const uint8_t* staged, const RowsOfTiles band, uint8_t* to) {
  const int64_t channels = band.channels;
  with_widest_bytes(channels, [&](auto d) STEPGRAD_INLINE {
    const int64_t lanes = hn::Lanes(d);
    const auto bias = hn::Set(d, band.bias);
    const auto twice = [](auto v) STEPGRAD_INLINE { return v + v; };
    for (int64_t row = 0; row < band.rows; ++row, staged += 2 * channels) {
      for (int64_t tile = 0; tile < band.tiles; ++tile) {
        for (int64_t next = 0; next < channels; next += lanes) {
          const int64_t c = std::min(next, channels - lanes);
          const auto pixel = [&](int i) STEPGRAD_INLINE {
            return hn::LoadU(d, staged + i * channels + c);
          };
          const auto write = [&](int point, auto t)
                                 STEPGRAD_INLINE { hn::StoreU(t, d, to + point * channels + c); };
          const auto d1 = pixel(1);
          const auto d2 = pixel(2);
          const auto d3 = pixel(3);
          const auto d4 = pixel(4) + bias;
          const auto even = d4 - d2;
          const auto odd = twice(d3 - d1);
          write(0, even + twice(twice(pixel(0) - d2)));
          write(1, d4 + d3 - twice(twice(d1 + d2)));
          write(2, d4 - d3 + twice(twice(d1 - d2)));
          write(3, even + odd);
          write(4, even - odd);
          write(5, pixel(5) + bias - d3 - twice(odd));
        }
        staged += kOutputs * channels;
        to += kPoints * channels;
      }
    }
  });
}

// From [row, 3, channel] to [point, row, channel].
void transform_weights(const int8_t* levels, int64_t rows, int64_t channels, int8_t* to) {
  const int64_t point = rows * channels;
  for (int64_t row = 0; row < rows; ++row, levels += 3 * channels, to += channels) {
#pragma omp simd
    for (int64_t c = 0; c < channels; ++c) {
      const int8_t left = levels[c];
      const int8_t middle = levels[channels + c];
      const int8_t right = levels[2 * channels + c];
      to[c] = left;
      to[point + c] = static_cast<int8_t>(left + middle + right);
      to[2 * point + c] = static_cast<int8_t>(left - middle + right);
      to[3 * point + c] = static_cast<int8_t>(left + 2 * middle + 4 * right);
      to[4 * point + c] = static_cast<int8_t>(left - 2 * middle + 4 * right);
      to[5 * point + c] = right;
    }
  }
}

// To [pixel of the band, column]. A multiple of 3 times the inverse of 3 modulo 2^32 is its third.
void transform_sums(const PointSums from, float* to) {
  const auto inverse_of_3 = hn::Set(Ints(), static_cast<int32_t>(0xAAAAAAAB));
  const int64_t tiles = ceil_div(from.width, kOutputs);
  int64_t w = from.first % tiles * kOutputs;
  to += (from.first / tiles * from.width + w) * from.columns;
  for (int64_t tile = 0; tile < from.count; ++tile) {
    const int64_t outputs = std::min(kOutputs, from.width - w);
    for (int64_t c = 0; c < from.columns; c += kLanes) {
      const auto point = [&](int i) STEPGRAD_INLINE {
        return to_ints(load(from.sums + i * from.point_stride + tile * from.columns + c, kLanes));
      };
      const auto write = [&](int i, auto times_3) STEPGRAD_INLINE {
        const auto sum = hn::BitCast(Words(), times_3) * hn::BitCast(Words(), inverse_of_3);
        if (i < outputs)
          store(hn::ConvertTo(Floats(), hn::BitCast(Ints(), sum)), to + i * from.columns + c,
                kLanes);
      };
      const auto near_sum = point(1) + point(2);
      const auto near_difference = point(1) - point(2);
      const auto far_sum = point(3) + point(4);
      const auto far_difference = point(3) - point(4);
      const auto first = point(0) + point(0);
      const auto last = point(5);
      write(0, hn::ShiftRight<3>(first + first + first - hn::ShiftLeft<2>(near_sum) + far_sum));
      write(1, hn::ShiftRight<2>(far_difference - near_difference - near_difference));
      write(2, hn::ShiftRight<1>(far_sum - near_sum));
      write(3, far_difference - hn::ShiftRight<1>(near_difference) + last + last + last);
    }
    to += outputs * from.columns;
    w = w + kOutputs < from.width ? w + kOutputs : 0;
  }
}

}  // namespace
}  // namespace stepgrad::detail::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace stepgrad::detail::kernels {

HWY_EXPORT(transform_inputs);
HWY_EXPORT(transform_weights);
HWY_EXPORT(transform_sums);

namespace {

// Of a row of B or G, the most that the magnitudes come to.
constexpr int kMostBelow = 8;
constexpr int kMostAbove = 5;
constexpr int kWeightGrowth = 7;

class WinogradConv final : public UnsignedConv {
 public:
  static bool suits(const IntegerConvSpec& spec);
  WinogradConv(const IntegerConvSpec& spec, const Tensor& weight);

  void run(const IntegerCall& call, const Epilogue& epilogue) const override;

 private:
  ConvGeometry over_tiles_;       // Its windows are the tiles.
  Shape offsets_;                 // Of the lanes of one point.
  Buffer weights_;                // A column's lanes come point by point.
  std::vector<uint32_t> starts_;  // [point, column]
};

// It pays for enough channels and well-filled tiles. Its weights are twice as large, so it takes
// many pixels to repay reading large ones.
bool WinogradConv::suits(const IntegerConvSpec& spec) {
  const ConvGeometry& g = spec.geometry;
  const Pair output = g.output();
  const int64_t terms = g.kernel.h * g.in_channels;
  const int64_t span = (kMostBelow + kMostAbove) * spec.lifted_top();
  const int64_t largest_weight = kWeightGrowth * spec.largest_level;
  const bool is_exact = g.groups == 1 && g.kernel.w == 3 && g.stride.w == 1 && g.dilation.w == 1 &&
                        spec.spacing == Pair(1) && span <= UINT8_MAX &&
                        largest_weight <= INT8_MAX &&
                        terms <= kExactInFloat / (span * largest_weight) && multiplies_any_bytes();
  return is_exact && Bands::suit(g) && g.in_channels >= 16 && terms >= 48 &&
         3 * ceil_div(output.w, kOutputs) <= output.w &&
         (output.h * output.w >= 100 || terms * g.out_channels <= 1 << 16);
}

WinogradConv::WinogradConv(const IntegerConvSpec& spec, const Tensor& weight)
    : UnsignedConv(spec, weight), over_tiles_(spec.geometry) {
  const ConvGeometry& g = spec.geometry;
  const int64_t tiles = ceil_div(g.output().w, kOutputs);
  over_tiles_.kernel.w = kPoints;
  over_tiles_.stride.w = kOutputs;
  over_tiles_.pad_end.w += tiles * kOutputs - g.output().w;
  for (int64_t h = 0; h < g.kernel.h; ++h) {
    for (int64_t c = 0; c < g.in_channels; c += kLane)
      offsets_.push_back(h * g.dilation.h * tiles * kPoints * g.in_channels + c);
  }

  const Tensor levels = to_channels_last(cast(weight, DType::Int8));
  const Tensor points = empty({g.out_channels, kPoints * g.kernel.h, g.in_channels}, DType::Int8);
  const int64_t terms = g.kernel.h * g.in_channels;
  const auto* from = data<int8_t>(levels);
  auto* to = mutable_data<int8_t>(points);
  parallel_for(g.out_channels, terms, [&](int64_t begin, int64_t end) {
    for (int64_t c = begin; c < end; ++c) {
      HWY_DYNAMIC_DISPATCH(transform_weights)
      (from + c * 3 * terms, g.kernel.h, g.in_channels, to + c * kPoints * terms);
    }
  });
  weights_ = pack_columns(points, g.in_channels, false);

  // What a blank image gives must come off. Only the second row of B does not add up to 0.
  const int64_t lanes = std::ssize(offsets_);
  const Columns columns{weights_.get(), kPoints * lanes * kGroup * kLane};
  const Blocks blocks(ceil_div(g.out_channels, kGroup));
  starts_.resize(kPoints * blocks.groups * kGroup);
  parallel_for(blocks.count, kPoints * terms * kLane, [&](int64_t begin, int64_t end) {
    std::vector<float> sums(Dots::room_for(1));
    for (int64_t item = begin * kPoints; item < end * kPoints; ++item) {
      const int64_t point = item % kPoints;
      const int64_t group = blocks.first(item / kPoints);
      const int64_t groups = blocks.size(item / kPoints);
      const int blank = kMostBelow * top_ - (point == 1 ? 6 * zero_ : 0);
      sum_constant(blank, lanes, columns.from(group, point * lanes), groups, {UINT8_MAX, INT8_MAX},
                   sums.data());
      for (int64_t i = 0; i < groups * kGroup; ++i)
        starts_[(point * blocks.groups + group) * kGroup + i] = static_cast<int32_t>(-sums[i]);
    }
  });
}

void WinogradConv::run(const IntegerCall& call, const Epilogue& epilogue) const {
  const ConvGeometry& g = spec_.geometry;
  const Chain chain = chain_of(call, epilogue);
  const int64_t lanes = std::ssize(offsets_);
  const int64_t tiles = over_tiles_.output().w;
  const int64_t tile_bytes = kPoints * g.in_channels;
  const Blocks blocks(ceil_div(g.out_channels, kGroup));
  const int64_t cost = chain.pixels * blocks.groups * (lanes * kPoints / kOutputs + kGroup);
  const Bands bands(
      over_tiles_, call.images,
      {.rows = dense_band_rows(g),
       .multiple = dense_band_multiple(blocks, chain.pixels, 2 * lanes * kPoints, cost),
       .in_pairs = epilogue.pool});
  const int64_t most_rows = bands.most_inputs() / over_tiles_.padded().w;
  const Columns columns{weights_.get(), kPoints * lanes * kGroup * kLane};
  const Arithmetic arithmetic(UINT8_MAX, INT8_MAX);
  Finisher finisher(chain, call.out);
  const int64_t items = bands.count() * blocks.count;
  parallel_for(items, cost / std::max<int64_t>(items, 1), [&](int64_t begin, int64_t end) {
    const Scratch<uint8_t> staged(bands.most_inputs() * g.in_channels);
    const Scratch<uint8_t> inputs(most_rows * tiles * tile_bytes + kLane);
    const Scratch<float> points(kPoints * Dots::room_for(Dots::kPanel / 2));
    const Scratch<float> sums(Dots::room_for(bands.most_outputs() * kOutputs));
    const Scratch<int64_t> corners(bands.most_outputs());
    const auto on_new_band = [&](const Band& band) {
      stage(call.codes, bands.pieces(band), staged.data());
      HWY_DYNAMIC_DISPATCH(transform_inputs)
      (staged.data(), {band.rows, tiles, g.in_channels, static_cast<uint8_t>(kMostBelow * top_)},
       inputs.data());
      bands.find_corners(band, {tiles * tile_bytes, tile_bytes}, corners.data());
    };
    bands.for_items(blocks.count, begin, end, on_new_band, [&](const Band& band, int64_t block) {
      const int64_t c = blocks.first(block) * kGroup;
      const int64_t groups = blocks.size(block);
      const int64_t width = groups * kGroup;
      // So many tiles' points fit the first-level cache.
      const int64_t each = Dots::kPanel / (groups == Blocks::kMostGroups ? 4 : 2);
      for_panels(band.pixels, each, [&](int64_t first, int64_t count) {
        for (int64_t point = 0; point < kPoints; ++point) {
          sum_dots(
              {reinterpret_cast<const std::byte*>(inputs.data()) + point * g.in_channels,
               corners.data() + first, count, offsets_.data(), lanes,
               columns.from(c / kGroup, point * lanes), groups,
               points.data() + point * count * width, &starts_[point * blocks.groups * kGroup + c]},
              arithmetic);
        }
        HWY_DYNAMIC_DISPATCH(transform_sums)
        ({points.data(), count * width, width, first, count, chain.width}, sums.data());
      });
      finisher.finish({sums.data(), width, band.pixel / tiles * chain.width,
                       band.pixels / tiles * chain.width, c, std::min(width, g.out_channels - c)});
    });
  });
  finisher.check();
}

}  // namespace

constinit const IntegerKernel kWinogradKernel = IntegerKernel::of<WinogradConv>("Winograd");

}  // namespace stepgrad::detail::kernels
#endif
