// Ungrouped layers by the transforms of winograd_transforms.hpp. Each of the six points is a dense
// product of its own.
#include <algorithm>
#include <vector>

#include "core/kernels/layout.hpp"
#include "kernels/integer/dots.hpp"
#include "kernels/integer/unsigned_conv.hpp"
#include "kernels/integer/winograd_transforms.hpp"

namespace stepgrad::detail::kernels {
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
      transform_weights(from.from(c * 3 * terms), g.kernel.h, g.in_channels,
                        to.from(c * kPoints * terms).data);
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
      transform_inputs(staged.data(), {band.rows, tiles, g.in_channels, top_, words_},
                       inputs.data());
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
        transform_sums({points.data(), count * width, width, first, count, chain.width},
                       sums.data(), shortcut);
      });
      if (!shortcut.sums) finisher.finish(panel);
    });
  });
  finisher.check();
}

}  // namespace

constinit const IntegerKernel kWinogradKernel = IntegerKernel::of<WinogradConv>("Winograd");

}  // namespace stepgrad::detail::kernels
