// Winograd's F(4, 3) along the rows, for kernels three wide at stride 1: four outputs from six
// products instead of twelve. With 4 bits, the transformed inputs and weights still fit bytes, and
// with more they fit words. The fractions all wait for one exact division at the end. So the sums
// are those of the definition.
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

// Of each row of B, what the negative and the positive entries come to, and of G the magnitudes.
constexpr std::array<int, kPoints> kBelow = {5, 8, 5, 3, 3, 5};
constexpr std::array<int, kPoints> kAbove = {5, 2, 5, 3, 3, 5};
constexpr std::array<int, kPoints> kWeightGrowth = {1, 3, 3, 7, 7, 1};

// A staged band, whose rows are `tiles` * kOutputs + 2 pixels long.
struct RowsOfTiles {
  int64_t rows;
  int64_t tiles;
  int64_t channels;
  int top;  // The highest code. Each t is raised by kBelow times that, so none is negative.
  bool words;
};

// The sums of some tiles, as [point, tile, column].
struct PointSums {
  const uint32_t* sums;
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
template <class T>
void transform_inputs_as(const T* staged, const RowsOfTiles band, T* to) {
  const int64_t channels = band.channels;
  with_widest<T>(channels, [&](auto d) STEPGRAD_INLINE {
    const int64_t lanes = hn::Lanes(d);
    const auto twice = [](auto v) STEPGRAD_INLINE { return v + v; };
    for (int64_t row = 0; row < band.rows; ++row, staged += 2 * channels) {
      for (int64_t tile = 0; tile < band.tiles; ++tile) {
        for (int64_t next = 0; next < channels; next += lanes) {
          const int64_t c = std::min(next, channels - lanes);
          const auto pixel = [&](int i) STEPGRAD_INLINE {
            return hn::LoadU(d, staged + i * channels + c);
          };
          const auto write = [&](int point, auto t) STEPGRAD_INLINE {
            const auto bias = hn::Set(d, static_cast<T>(kBelow.at(point) * band.top));
            hn::StoreU(t + bias, d, to + point * channels + c);
          };
          const auto d1 = pixel(1);
          const auto d2 = pixel(2);
          const auto d3 = pixel(3);
          const auto d4 = pixel(4);
          const auto even = d4 - d2;
          const auto odd = twice(d3 - d1);
          write(0, even + twice(twice(pixel(0) - d2)));
          write(1, d4 + d3 - twice(twice(d1 + d2)));
          write(2, d4 - d3 + twice(twice(d1 - d2)));
          write(3, even + odd);
          write(4, even - odd);
          write(5, pixel(5) - d3 - twice(odd));
        }
        staged += kOutputs * channels;
        to += kPoints * channels;
      }
    }
  });
}

void transform_inputs(const std::byte* staged, const RowsOfTiles& band, std::byte* to) {
  if (band.words)
    return transform_inputs_as(reinterpret_cast<const int16_t*>(staged), band,
                               reinterpret_cast<int16_t*>(to));
  transform_inputs_as(reinterpret_cast<const uint8_t*>(staged), band,
                      reinterpret_cast<uint8_t*>(to));
}

// From [row, 3, channel] to [point, row, channel].
template <class T>
void transform_weights_as(const T* levels, int64_t rows, int64_t channels, T* to) {
  const int64_t point = rows * channels;
  for (int64_t row = 0; row < rows; ++row, levels += 3 * channels, to += channels) {
#pragma omp simd
    for (int64_t c = 0; c < channels; ++c) {
      const T left = levels[c];
      const T middle = levels[channels + c];
      const T right = levels[2 * channels + c];
      to[c] = left;
      to[point + c] = static_cast<T>(left + middle + right);
      to[2 * point + c] = static_cast<T>(left - middle + right);
      to[3 * point + c] = static_cast<T>(left + 2 * middle + 4 * right);
      to[4 * point + c] = static_cast<T>(left - 2 * middle + 4 * right);
      to[5 * point + c] = right;
    }
  }
}

void transform_weights(const Numbers& levels, int64_t rows, int64_t channels, void* to) {
  if (levels.dtype == DType::Int16)
    return transform_weights_as(static_cast<const int16_t*>(levels.data), rows, channels,
                                static_cast<int16_t*>(to));
  transform_weights_as(static_cast<const int8_t*>(levels.data), rows, channels,
                       static_cast<int8_t*>(to));
}

// To [pixel of the band, column]. A multiple of 3 times the inverse of 3 modulo 2^32 is its third,
// also if it has wrapped around. So only 8 y must fit.
template <class T>
void transform_sums_to(const PointSums from, T* to, int64_t stride) {
  const auto inverse_of_3 = hn::Set(Words(), 0xAAAAAAAB);
  const int64_t tiles = ceil_div(from.width, kOutputs);
  int64_t w = from.first % tiles * kOutputs;
  to += (from.first / tiles * from.width + w) * stride;
  for (int64_t tile = 0; tile < from.count; ++tile) {
    const int64_t outputs = std::min(kOutputs, from.width - w);
    for (int64_t c = 0; c < from.columns; c += kLanes) {
      const auto point = [&](int i) STEPGRAD_INLINE {
        return hn::LoadU(Words(), from.sums + i * from.point_stride + tile * from.columns + c);
      };
      const auto third = [&](W x) STEPGRAD_INLINE { return x * inverse_of_3; };
      const auto write = [&](int i, W multiple, int shift) STEPGRAD_INLINE {
        const auto sum = hn::ShiftRightSame(hn::BitCast(Ints(), multiple), shift);
        if (i >= outputs) return;
        if constexpr (std::is_same_v<T, float>)
          store(hn::ConvertTo(Floats(), sum), to + i * stride + c, kLanes);
        else
          store_shorts(hn::BitCast(Words(), sum), to + i * stride + c, kLanes);
      };
      const auto near_sum = point(1) + point(2);
      const auto near_difference = point(1) - point(2);
      const auto far_sum = point(3) + point(4);
      const auto far_difference = point(3) - point(4);
      const auto twice = [](W x) STEPGRAD_INLINE { return x + x; };
      write(0, third(far_sum - hn::ShiftLeft<2>(near_sum)) + twice(point(0)), 3);
      write(1, third(far_difference - twice(near_difference)), 2);
      write(2, third(far_sum - near_sum), 1);
      write(3, third(twice(far_difference) - near_difference) + twice(point(5)), 1);
    }
    to += outputs * stride;
    w = w + kOutputs < from.width ? w + kOutputs : 0;
  }
}

void transform_sums(const PointSums& from, float* sums, const Shortcut& shortcut) {
  if (shortcut.sums) return transform_sums_to(from, shortcut.sums, shortcut.stride);
  transform_sums_to(from, sums, from.columns);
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

bool fits_bytes(const IntegerConvSpec& spec) {
  return spec.lifted_top() <= 15 &&
         std::ranges::max(kWeightGrowth) * spec.largest_level <= INT8_MAX;
}

class WinogradConv final : public UnsignedConv {
 public:
  static bool suits(const IntegerConvSpec& spec);
  WinogradConv(const IntegerConvSpec& spec, const Tensor& weight);

  void run(const IntegerCall& call, const Epilogue& epilogue) const override;

 private:
  Columns columns(int64_t point, int64_t group = 0) const {
    const int64_t lanes = std::ssize(offsets_);
    return Columns{weights_.get(), kPoints * lanes * kGroup * kLane}.from(group, point * lanes);
  }
  void pack(const Tensor& weight);
  void prepare_point(int64_t point);

  bool words_;
  ConvGeometry over_tiles_;             // Its windows are the tiles.
  Shape offsets_;                       // Of the lanes of one point.
  Buffer weights_;                      // A column's lanes come point by point.
  std::vector<uint32_t> starts_;        // [point, column]
  std::vector<Arithmetic> arithmetic_;  // Of each point.
};

// It pays for enough channels and well-filled tiles, and on words only where the bytes are no
// faster. Its weights are twice as large, so where products are fast it takes many pixels to repay
// reading large ones.
bool WinogradConv::suits(const IntegerConvSpec& spec) {
  const ConvGeometry& g = spec.geometry;
  const Pair output = g.output();
  const int64_t terms = g.kernel.h * g.in_channels;
  const int64_t largest_term = std::max(spec.lifted_top() * spec.largest_level, 1);
  const bool is_exact = g.groups == 1 && g.kernel.w == 3 && g.stride.w == 1 && g.dilation.w == 1 &&
                        spec.spacing == Pair(1) && 3 * terms <= INT32_MAX / 8 / largest_term;
  return is_exact && Bands::suit(g) && g.in_channels >= 16 && terms >= 48 &&
         (fits_bytes(spec) || !Arithmetic(spec.lifted_top(), spec.largest_level).is_fastest()) &&
         3 * ceil_div(output.w, kOutputs) <= output.w &&
         (output.h * output.w >= 100 || terms * g.out_channels <= 1 << 16 ||
          !multiplies_any_bytes());
}

WinogradConv::WinogradConv(const IntegerConvSpec& spec, const Tensor& weight)
    : UnsignedConv(spec, weight),
      words_(!fits_bytes(spec)),
      over_tiles_(spec.geometry),
      starts_(kPoints * corrections_.size()),
      arithmetic_(kPoints, {UINT8_MAX, INT8_MAX}) {
  const ConvGeometry& g = spec.geometry;
  const int64_t tiles = ceil_div(g.output().w, kOutputs);
  over_tiles_.kernel.w = kPoints;
  over_tiles_.stride.w = kOutputs;
  over_tiles_.pad_end.w += tiles * kOutputs - g.output().w;
  const int64_t pixel_bytes = g.in_channels * operand_bytes(words_);
  const int64_t row_bytes = tiles * kPoints * pixel_bytes;
  offsets_ =
      lane_offsets(grid_offsets({g.kernel.h, 1}, {g.dilation.h * row_bytes, 0}), pixel_bytes);
  pack(weight);
  parallel_for(kPoints, g.out_channels * std::ssize(offsets_) / 4, [&](int64_t begin, int64_t end) {
    for (int64_t point = begin; point < end; ++point) prepare_point(point);
  });
}

void WinogradConv::pack(const Tensor& weight) {
  const ConvGeometry& g = spec_.geometry;
  const DType dtype = words_ ? DType::Int16 : DType::Int8;
  const Tensor levels = to_channels_last(cast(weight, dtype));
  const Tensor points = empty({g.out_channels, kPoints * g.kernel.h, g.in_channels}, dtype);
  const int64_t terms = g.kernel.h * g.in_channels;
  const Numbers from(bytes(levels), dtype);
  const Results to = Results::in(points);
  parallel_for(g.out_channels, terms, [&](int64_t begin, int64_t end) {
    for (int64_t c = begin; c < end; ++c) {
      HWY_DYNAMIC_DISPATCH(transform_weights)
      (from.from(c * 3 * terms), g.kernel.h, g.in_channels, to.from(c * kPoints * terms).data);
    }
  });
  weights_ = pack_columns(points, g.in_channels, words_);
}

// What a blank image gives must come off the point's sums.
void WinogradConv::prepare_point(int64_t point) {
  const int64_t lanes = std::ssize(offsets_);
  const Blocks blocks(spec_.geometry.out_channels);
  const int below = kBelow.at(point);
  const int above = kAbove.at(point);
  Arithmetic& arithmetic = arithmetic_[point];
  if (words_)
    arithmetic.words = true;
  else
    arithmetic = arithmetic_for((below + above) * top_, kWeightGrowth.at(point) * bounds_.level,
                                columns(point), lanes, blocks.groups);
  uint32_t* starts = &starts_[point * blocks.groups * kGroup];
  for (int64_t index = 0; index < blocks.count; ++index) {
    const Block block = blocks[index];
    sum_constant(1, lanes, columns(point, block.group()), block.groups, arithmetic,
                 {starts + block.channel, DType::Int32});
  }
  const uint32_t blank = below * top_ + (above - below) * zero_;
  for (int64_t c = 0; c < blocks.groups * kGroup; ++c) starts[c] *= -blank;
}

void WinogradConv::run(const IntegerCall& call, const Epilogue& epilogue) const {
  const ConvGeometry& g = spec_.geometry;
  const Chain chain = chain_of(call, epilogue);
  const int64_t lanes = std::ssize(offsets_);
  const int64_t tiles = over_tiles_.output().w;
  const int64_t pixel_bytes = g.in_channels * operand_bytes(words_);
  const int64_t tile_bytes = kPoints * pixel_bytes;
  const Blocks blocks(g.out_channels);
  const int64_t cost = chain.pixels * blocks.groups * (lanes * kPoints / kOutputs + kGroup);
  const Bands bands(
      over_tiles_, call.images,
      {.rows = dense_band_rows(g),
       .multiple = dense_band_multiple(blocks, chain.pixels, 2 * lanes * kPoints, cost),
       .in_pairs = epilogue.pool});
  const int64_t most_rows = bands.most_inputs() / over_tiles_.padded().w;
  Finisher finisher(chain, call.out);
  const int64_t items = bands.count() * blocks.count;
  parallel_for(items, cost / std::max<int64_t>(items, 1), [&](int64_t begin, int64_t end) {
    const Scratch<std::byte> staged(bands.most_inputs() * pixel_bytes);
    const Scratch<std::byte> inputs(most_rows * tiles * tile_bytes + kLane);
    const Scratch<uint32_t> points(kPoints * Dots::room_for(Dots::kPanel / 2));
    const Scratch<float> sums(Dots::room_for(bands.most_outputs() * kOutputs));
    const Scratch<int64_t> corners(bands.most_outputs());
    const auto on_new_band = [&](const Band& band) {
      stage(call.codes, bands.pieces(band), words_, staged.data());
      HWY_DYNAMIC_DISPATCH(transform_inputs)
      (staged.data(), {band.rows, tiles, g.in_channels, top_, words_}, inputs.data());
      bands.find_corners(band, {tiles * tile_bytes, tile_bytes}, corners.data());
    };
    bands.for_items(blocks.count, begin, end, on_new_band, [&](const Band& band, int64_t index) {
      const Block block = blocks[index];
      const int64_t width = block.width();
      const Panel panel{sums.data(),
                        width,
                        band.pixel / tiles * chain.width,
                        band.pixels / tiles * chain.width,
                        block.channel,
                        block.channels};
      const Shortcut shortcut = finisher.shortcut(panel);
      // So many tiles' points fit the first-level cache.
      const int64_t each = Dots::kPanel / (block.groups == Blocks::kMostGroups ? 4 : 2);
      for_panels(band.pixels, each, [&](int64_t first, int64_t count) {
        for (int64_t point = 0; point < kPoints; ++point) {
          sum_dots({inputs.data() + point * pixel_bytes,
                    corners.data() + first,
                    count,
                    offsets_.data(),
                    lanes,
                    columns(point, block.group()),
                    block.groups,
                    {points.data() + point * count * width, DType::Int32},
                    &starts_[point * blocks.groups * kGroup + block.channel]},
                   arithmetic_[point]);
        }
        HWY_DYNAMIC_DISPATCH(transform_sums)
        ({points.data(), count * width, width, first, count, chain.width}, sums.data(), shortcut);
      });
      if (!shortcut.sums) finisher.finish(panel);
    });
  });
  finisher.check();
}

}  // namespace

constinit const IntegerKernel kWinogradKernel = IntegerKernel::of<WinogradConv>("Winograd");

}  // namespace stepgrad::detail::kernels
#endif
