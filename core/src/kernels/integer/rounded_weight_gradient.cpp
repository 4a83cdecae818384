// This gradient sums over pixels, so each channel of a band's dy can have its own scale.
#include <algorithm>
#include <array>

#include "core/kernels/rounded_conv.hpp"
#include "kernels/integer/dots.hpp"
#include "kernels/integer/stochastic.hpp"
#include "kernels/integer/weave.hpp"

namespace stepgrad::detail::kernels::rounded {
namespace {

// A lane holds one pixel of four images, a quarter of the batch apart. The rows of the product are
// a channel's weights, its columns the output channels, and its lanes a band's pixels.
class WeightGradient {
 public:
  WeightGradient(const IntegerConvSpec& spec, int64_t images, const Numbers& x, const Numbers& dy);

  int64_t bands() const { return bands_.count(); }
  int64_t rows() const { return std::ssize(corners_); }
  // Writes what some bands give for some groups of channels, to [group, row, column in the group].
  void sum(IndexRange bands, IndexRange groups, float* sums) const;

 private:
  void stage(const Band& band, uint32_t* lanes) const;
  void round(const Band& band, int64_t channel, int64_t channels, float* scales,
             uint32_t* lanes) const;

  const ConvGeometry& g_;
  int64_t images_;
  int64_t quarter_;
  const std::byte* codes_;
  float step_;
  Numbers dy_;
  uint8_t lift_;
  uint8_t zero_;
  int reach_;
  Arithmetic arithmetic_;
  Bands bands_;
  // A staged band is [slab of channels, pixel, channel], so that a row's lanes lie close together.
  int64_t slab_;
  int64_t slab_lanes_;
  Shape corners_;
};

WeightGradient::WeightGradient(const IntegerConvSpec& spec, int64_t images, const Numbers& x,
                               const Numbers& dy)
    : g_(spec.geometry),
      images_(images),
      quarter_(ceil_div(images, kLane)),
      codes_(static_cast<const std::byte*>(x.data)),
      step_(x.lattice.step),
      dy_(dy),
      lift_(spec.lift()),
      zero_(spec.lifted_zero()),
      reach_(reach_for({spec.lifted_top(), 127})),
      arithmetic_(spec.lifted_top(), reach_),
      bands_(g_, quarter_, {.rows = ceil_div(kBandPixels, g_.output().w)}),
      slab_(std::min(g_.in_channels, kGroup)),
      slab_lanes_(bands_.most_inputs() * slab_) {
  const Shape taps = tap_offsets(g_, slab_);
  corners_.reserve(g_.in_channels * taps.size());
  for (int64_t c = 0; c < g_.in_channels; ++c) {
    for (const int64_t tap : taps)
      corners_.push_back((c / slab_ * slab_lanes_ + tap + c % slab_) * kLane);
  }
}

// An image beyond the batch has a dy of 0, so any other's codes may stand in for it.
void WeightGradient::stage(const Band& band, uint32_t* lanes) const {
  const int64_t channels = g_.in_channels;
  const int64_t pixels = g_.input.h * g_.input.w;
  const auto blank = [&](int64_t to, int64_t count) {
    for (int64_t c = 0; c < channels; c += slab_)
      std::fill_n(lanes + c / slab_ * slab_lanes_ + to * slab_, count * slab_, zero_ * 0x01010101U);
  };
  const auto copy_run = [&](int64_t to, int64_t count, int64_t from) {
    std::array<const std::byte*, 4> members = {};
    for (int64_t i = 0; i < kLane; ++i) {
      const int64_t pixel = from + i * quarter_ * pixels;
      members.at(i) = codes_ + (pixel < images_ * pixels ? pixel : from) * channels;
    }
    if (channels == slab_)
      return weave(members, {1, count * slab_, 0, 0}, lift_, lanes + to * slab_);
    for (int64_t c = 0; c < channels; c += slab_) {
      weave(members, {count, std::min(slab_, channels - c), channels, slab_}, lift_,
            lanes + c / slab_ * slab_lanes_ + to * slab_);
      for (const std::byte*& member : members) member += std::min(slab_, channels - c);
    }
  };
  for (const auto [to, count, from] : bands_.pieces(band)) {
    if (from == Piece::kBlank) {
      blank(to, count);
      continue;
    }
    // Where the batch ends, one of the four runs does.
    const int64_t before = std::clamp<int64_t>(images_ % quarter_ * pixels - from, 0, count);
    if (before > 0) copy_run(to, before, from);
    if (before < count) copy_run(to + before, count - before, from + before);
  }
}

void WeightGradient::round(const Band& band, int64_t channel, int64_t channels, float* scales,
                           uint32_t* lanes) const {
  const int64_t pixels = g_.output().h * g_.output().w;
  const GradientPart part{dy_, g_.out_channels, band.pixel, band.pixels, channel, channels};
  std::array<float, Blocks::kMostGroups* kGroup> factors = {};
  for (int64_t i = 0; i < kLane; ++i) {
    GradientPart member = part;
    member.pixel += i * quarter_ * pixels;
    member.pixels = std::min(band.pixels, images_ * pixels - member.pixel);
    raise_to_largest(member, factors.data());
  }
  // Each group has its own seed, since the blocks depend on the thread count.
  for (int64_t first = 0; first < channels; first += kGroup) {
    uint32_t seed = 0;
    for (int64_t c = first; c < first + kGroup; ++c) {
      const float step = step_for(factors.at(c), reach_);
      seed = stirred(seed, step);
      scales[c] = step * step_;
      factors.at(c) = 1 / step;
    }
    GradientPart group = part;
    group.channel += first;
    group.channels = std::min(kGroup, channels - first);
    round_to_lanes(group, {&factors.at(first), seed}, quarter_ * pixels, images_ * pixels,
                   lanes + first * band.pixels);
  }
}

void WeightGradient::sum(IndexRange bands, IndexRange groups, float* sums) const {
  constexpr int64_t kWidest = Blocks::kMostGroups * kGroup;
  const Scratch<uint32_t> inputs(ceil_div(g_.in_channels, slab_) * slab_lanes_);
  const Scratch<uint32_t> gradients(bands_.most_outputs() * kWidest);
  const Scratch<int64_t> offsets(bands_.most_outputs());
  const Scratch<float> panel(Dots::room_for(Dots::kPanel));
  std::array<float, kWidest> scales = {};
  std::array<float, kWidest> zero_sums = {};
  const int64_t first_channel = groups.begin * kGroup;
  const Blocks blocks(std::min(groups.end * kGroup, g_.out_channels) - first_channel);
  for (int64_t index = bands.begin; index < bands.end; ++index) {
    const Band band = bands_[index];
    stage(band, inputs.data());
    bands_.find_corners(band, slab_ * kLane, offsets.data());
    const Columns columns{reinterpret_cast<const std::byte*>(gradients.data()),
                          band.pixels * kGroup * kLane};
    for (int64_t i = 0; i < blocks.count; ++i) {
      const Block block = blocks[i];
      const int64_t c = first_channel + block.channel;
      round(band, c, block.channels, scales.data(), gradients.data());
      sum_constant(zero_, band.pixels, columns, block.groups, arithmetic_, zero_sums.data());
      for_panels(rows(), Dots::kPanel, [&](int64_t first, int64_t count) {
        sum_dots({reinterpret_cast<const std::byte*>(inputs.data()), &corners_[first], count,
                  offsets.data(), band.pixels, columns, block.groups, panel.data()},
                 arithmetic_);
        add_scaled(panel.data(), {count, block.width(), block.width(), rows() * kGroup},
                   zero_sums.data(), scales.data(), index > bands.begin,
                   sums + c * rows() + first * kGroup);
      });
    }
  }
}

}  // namespace

// Threads divide the channels of a large weight, and otherwise the bands, each with sums of its
// own. So, as with floats, the last bits depend on the thread count.
Tensor weight_gradient(const IntegerConvSpec& spec, int64_t images, const Numbers& x,
                       const Numbers& dy) {
  const ConvGeometry& g = spec.geometry;
  const WeightGradient product(spec, images, x, dy);
  const int64_t rows = product.rows();
  const int64_t groups = ceil_div(g.out_channels, kGroup);
  const int64_t size = groups * rows * kGroup;
  const int64_t threads = available_threads();
  const bool by_channels =
      product.bands() < threads || (groups >= threads && 4 * size > numel(g.input_shape(images)));
  const int64_t parts = std::min(threads, by_channels ? groups : product.bands());
  const int64_t copies = by_channels ? 1 : parts;
  const Scratch<float> partial(copies * size);
  const int64_t cost = numel(g.output_shape(images)) * (rows + 64) / 64 / parts;
  parallel_for(parts, cost, [&](int64_t begin, int64_t end) {
    for (int64_t part = begin; part < end; ++part) {
      const IndexRange own = portion(by_channels ? groups : product.bands(), part, parts);
      by_channels ? product.sum({0, product.bands()}, own, partial.data())
                  : product.sum(own, {0, groups}, partial.data() + part * size);
    }
  });
  Tensor dw = empty(g.weight_shape());
  float* out = mutable_data(dw);
  parallel_for(groups, rows * kGroup, [&](int64_t begin, int64_t end) {
    for (int64_t c = begin * kGroup; c < end * kGroup; c += kGroup) {
      float* total = partial.data() + c * rows;
      for (int64_t copy = 1; copy < copies; ++copy) {
#pragma omp simd
        for (int64_t i = 0; i < rows * kGroup; ++i) total[i] += total[copy * size + i];
      }
      transpose(total, {rows, std::min(kGroup, g.out_channels - c), kGroup, rows}, out + c * rows);
    }
  });
  return dw;
}

}  // namespace stepgrad::detail::kernels::rounded
