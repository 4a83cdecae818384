// Ungrouped layers. Each thread stages the bands that it needs, sums them a panel at a time, and
// runs the epilogue while the panel is in the first-level cache.
#include "core/kernels/layout.hpp"
#include "kernels/integer/dots.hpp"
#include "kernels/integer/unsigned_conv.hpp"

namespace stepgrad::detail::kernels {
namespace {

class DenseConv final : public UnsignedConv {
 public:
  static bool suits(const IntegerConvSpec& spec) {
    return spec.geometry.groups == 1 && Bands::suit(spec.geometry);
  }
  DenseConv(const IntegerConvSpec& spec, const Tensor& weight);

  void run(const IntegerCall& call, const Epilogue& epilogue) const override;

 private:
  Columns columns() const { return {weights_.get(), std::ssize(offsets_) * kGroup * kLane}; }

  Arithmetic arithmetic_;
  Shape offsets_;  // Of each lane of a window, in bytes from its corner.
  Buffer weights_;
};

DenseConv::DenseConv(const IntegerConvSpec& spec, const Tensor& weight)
    : UnsignedConv(spec, weight), arithmetic_(top_, bounds_.level) {
  const ConvGeometry& g = spec.geometry;
  const Tensor levels = to_channels_last(weight);
  arithmetic_.words |= levels.dtype() != DType::Int8;
  // A window is stretches of inputs that lie side by side: its rows, or its pixels if it has gaps.
  // Weights of 0 fill the last lane of each.
  const Pair stretches = {g.kernel.h, g.dilation.w == 1 ? 1 : g.kernel.w};
  const int64_t pixels = g.kernel.w / stretches.w;
  const int64_t pixel_bytes = g.in_channels * operand_bytes(arithmetic_.words);
  offsets_ = lane_offsets(grid_offsets(stretches, tap_steps(g, pixel_bytes)), pixels * pixel_bytes);
  weights_ = pack_columns(levels, pixels * g.in_channels, arithmetic_.words);
  if (!arithmetic_.words)
    arithmetic_ = arithmetic_for(top_, bounds_.level, columns(), std::ssize(offsets_),
                                 ceil_div(g.out_channels, kGroup));
}

void DenseConv::run(const IntegerCall& call, const Epilogue& epilogue) const {
  const ConvGeometry& g = spec_.geometry;
  const Chain chain = chain_of(call, epilogue);
  const int64_t lanes = std::ssize(offsets_);
  const Blocks blocks(g.out_channels);
  const int64_t cost = (chain.pixels + 2) * blocks.groups * (lanes + kGroup / 2);
  const Bands bands(g, call.images,
                    {.rows = dense_band_rows(g),
                     .multiple = dense_band_multiple(blocks, chain.pixels, lanes, cost),
                     .in_pairs = epilogue.pool,
                     .spacing = spec_.spacing});
  const bool as_given = lift_ == 0 && !arithmetic_.words && spec_.spacing == Pair(1) &&
                        g.padded() == g.input && g.in_channels % kLane == 0;
  const int64_t pixel_bytes = g.in_channels * operand_bytes(arithmetic_.words);
  const int64_t each = panel_pixels(Dots::kPanel, epilogue.pool, chain.width);
  Finisher finisher(chain, call.out);
  const int64_t items = bands.count() * blocks.count;
  parallel_for(items, cost / std::max<int64_t>(items, 1), [&](int64_t begin, int64_t end) {
    const Scratch<std::byte> staged(as_given ? 0 : bands.most_inputs() * pixel_bytes + kLane);
    const Scratch<float> sums(Dots::room_for(each));
    const Scratch<int64_t> corners(bands.most_outputs());
    const std::byte* inputs = staged.data();
    const auto on_new_band = [&](const Band& band) {
      bands.find_corners(band, pixel_bytes, corners.data());
      if (as_given)
        inputs = call.codes + band.top * g.input.w * pixel_bytes;
      else
        stage(call.codes, bands.pieces(band), arithmetic_.words, staged.data());
    };
    bands.for_items(blocks.count, begin, end, on_new_band, [&](const Band& band, int64_t index) {
      const Block block = blocks[index];
      for_panels(band.pixels, each, [&](int64_t first, int64_t pixels) {
        const Panel panel{sums.data(), block.width(), band.pixel + first,
                          pixels,      block.channel, block.channels};
        const Dots dots{inputs,
                        corners.data() + first,
                        pixels,
                        offsets_.data(),
                        lanes,
                        columns().from(block.group()),
                        block.groups,
                        sums.data(),
                        &corrections_[block.channel],
                        finisher.shortcut(panel)};
        finisher.finish(panel, sum_dots(dots, arithmetic_), Dots::kDoubtedRows);
      });
    });
  });
  finisher.check();
}

}  // namespace

constinit const IntegerKernel kDenseKernel = IntegerKernel::of<DenseConv>("dense");

}  // namespace stepgrad::detail::kernels
