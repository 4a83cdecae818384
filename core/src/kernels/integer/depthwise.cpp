// Depthwise layers whose bytes the CPU multiplies four to a lane. A lane holds one channel of up to
// four pixels above each other, so one product covers that much of a column of the kernel. A few
// rows of the output go through one group of channels at a time, in the first-level cache.
#include "core/kernels/depthwise.hpp"

#include <array>
#include <cstring>
#include <span>

#include "core/kernels/layout.hpp"
#include "kernels/integer/dots.hpp"
#include "kernels/integer/unsigned_conv.hpp"

#ifndef STEPGRAD_INTEGER_DEPTHWISE_ONCE
#define STEPGRAD_INTEGER_DEPTHWISE_ONCE
namespace stepgrad::detail::kernels {

constexpr int64_t kWindows = 8;  // Summed at once.

// The rows of the input that make one row of lanes.
struct Stack {
  std::array<const std::byte*, kLane> rows;
  int64_t height;
};

// From some channels of those rows to [stack, padded column, channel in the group].
struct Stacking {
  std::span<const Stack> stacks;
  int64_t channel;
  int64_t channels;
  int64_t width;
  int64_t pixel_bytes;
  int64_t stack_lanes;
  uint8_t lift;
  uint32_t* plane;
};

// As depthwise::Correlation, for lanes, with corners and offsets in bytes. A shortcut serves at
// most 64 pixels.
struct LaneSums {
  const std::byte* plane;
  const int64_t* corners;
  int64_t pixels;
  const int64_t* offsets;
  int64_t lanes;
  const uint32_t* weights;
  const uint32_t* start;
  float* sums;
  Shortcut shortcut;
};

}  // namespace stepgrad::detail::kernels
#endif

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/integer/depthwise.cpp"
#include <hwy/foreach_target.h>

#include "kernels/estimate-inl.hpp"
#include "kernels/integer/lanes-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace stepgrad::detail::kernels::HWY_NAMESPACE {
namespace {

template <bool kLift>
void stack_as(const Stacking job) {
  for_vectors(job.channels, [&](int64_t c, int64_t n) STEPGRAD_INLINE {
    uint32_t* to = job.plane + c;
    for (const Stack stack : job.stacks) {
      const auto weave_row = [&](int height) STEPGRAD_INLINE {
        for (int64_t w = 0, at = job.channel + c; w < job.width; ++w, at += job.pixel_bytes)
          hn::StoreU(woven(stack.rows, height, at, n, kLift ? job.lift : 0), Words(),
                     to + w * kGroup);
      };
      // The weights for the rows beyond its height are 0.
      stack.height == 1 ? weave_row(1) : stack.height < kLane ? weave_row(3) : weave_row(kLane);
      to += job.stack_lanes;
    }
  });
}

void stack_rows(const Stacking& job) { (job.lift == 0 ? stack_as<false> : stack_as<true>)(job); }

// Like a tile of `sum_dots`, with kCount windows from `first`.
template <Product kProduct, int kCount, bool kCodes>
HWY_INLINE bool sum_windows(const LaneSums& job, int64_t first, const Estimate& estimate) {
  const std::byte* windows[kCount];
  unrolled<kCount>([&](int i) STEPGRAD_INLINE { windows[i] = job.plane + job.corners[first + i]; });
  W sums[kCount];
  const uint32_t* weights = job.weights;
  const int64_t* offset = job.offsets;
  const auto next_lane = [&](const auto& take) STEPGRAD_INLINE {
    const W factors = hn::LoadU(Words(), weights);
    unrolled<kCount>([&](int i) STEPGRAD_INLINE {
      take(hn::LoadU(Words(), reinterpret_cast<const uint32_t*>(windows[i] + *offset)), factors,
           sums[i]);
    });
    weights += kGroup;
    ++offset;
  };
  const W start = hn::LoadU(Words(), job.start);
  next_lane([&](W x, W w, W& sum) STEPGRAD_INLINE {
    if constexpr (kProduct == Product::ShortSums)
      sum = products<kProduct>(x, w);
    else
      add_products<kProduct>(x, w, sum = start);
  });
  while (offset < job.offsets + job.lanes)
    next_lane([](W x, W w, W& sum) STEPGRAD_INLINE { add_products<kProduct>(x, w, sum); });
  if constexpr (kProduct == Product::ShortSums)
    unrolled<kCount>([&](int i) STEPGRAD_INLINE { sums[i] = widened(sums[i]) + start; });

  const int64_t step = job.shortcut.stride;
  const int64_t ahead = 2 * job.pixels * step;
  if (!kCodes && job.shortcut.sums) {
    uint16_t* shorts = job.shortcut.sums + first * step;
    unrolled<kCount>([&](int i) STEPGRAD_INLINE {
      if (i > 0) advance(shorts, step);
      fetch(shorts, ahead);
      store_shorts(sums[i], shorts, kLanes);
    });
    return true;
  }
  float* out = job.sums + first * kGroup;
  uint8_t* codes = job.shortcut.codes + (kCodes ? first * step : 0);
  W least = hn::Set(Words(), 1);
  unrolled<kCount>([&](int i) STEPGRAD_INLINE {
    const V sum = hn::ConvertTo(Floats(), hn::BitCast(Ints(), sums[i]));
    store(sum, out + i * kGroup, kLanes);
    if constexpr (kCodes) {
      if (i > 0) advance(codes, step);
      fetch(codes, ahead);
      least = hn::Min(least, estimate.store_code(estimate(sum), codes, kLanes));
    }
  });
  return Estimate::is_sure(least);
}

// For the first vector of channels.
template <Product kProduct, bool kCodes>
HWY_NOINLINE uint64_t sum_vector(const LaneSums& job) {
  const Estimate estimate =
      kCodes ? *reinterpret_cast<const Estimate*>(job.shortcut.estimates) : Estimate();
  const int64_t tiled = tiled_rows(job.pixels, kWindows);
  uint64_t doubts = 0;
  for (int64_t next = 0; next < tiled; next += kWindows) {
    const int64_t first = std::min(next, tiled - kWindows);
    if (!sum_windows<kProduct, kWindows, kCodes>(job, first, estimate))
      doubts |= uint64_t{1} << first;
  }
  for (int64_t pixel = tiled; pixel < job.pixels; ++pixel) {
    if (!sum_windows<kProduct, 1, kCodes>(job, pixel, estimate)) doubts |= uint64_t{1} << pixel;
  }
  return doubts;
}

// Returns a bit for each pixel from which on the shortcut left kWindows pixels' codes in doubt.
uint64_t sum_lanes(LaneSums job, int64_t channels, bool any_bytes) {
  auto sum =
      job.shortcut.codes ? sum_vector<Product::Bytes, true> : sum_vector<Product::Bytes, false>;
  if constexpr (kHasByteProducts) {
    if (!any_bytes)
      sum = job.shortcut.codes ? sum_vector<Product::ShortSums, true>
                               : sum_vector<Product::ShortSums, false>;
  }
  uint64_t doubts = sum(job);
  for (int64_t c = kLanes; c < channels; c += kLanes) {
    job.plane += kLanes * kLane;
    job.weights += kLanes;
    job.start += kLanes;
    job.sums += kLanes;
    if (job.shortcut.sums) job.shortcut.sums += kLanes;
    if (job.shortcut.codes) {
      job.shortcut.estimates += sizeof(Estimate);
      job.shortcut.codes += kLanes;
    }
    doubts |= sum(job);
  }
  return doubts;
}

}  // namespace
}  // namespace stepgrad::detail::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace stepgrad::detail::kernels {

HWY_EXPORT(stack_rows);
HWY_EXPORT(sum_lanes);

namespace {

// The lanes of a window: its stacks by its columns.
Pair window_lanes(const ConvGeometry& g) { return {ceil_div(g.kernel.h, kLane), g.kernel.w}; }

class DepthwiseConv final : public UnsignedConv {
 public:
  static bool suits(const IntegerConvSpec& spec) {
    const ConvGeometry& g = spec.geometry;
    const int64_t span = Arithmetic(spec.lifted_top(), spec.largest_level).lanes_in_16_bits;
    const Pair lanes = window_lanes(g);
    return g.groups > 1 && depthwise::suits(g) && spec.spacing == Pair(1) &&
           spec.largest_level <= 128 && multiplies_bytes_fast() &&
           (multiplies_any_bytes() || lanes.h * lanes.w <= span);
  }
  DepthwiseConv(const IntegerConvSpec& spec, const Tensor& levels);

  void run(const IntegerCall& call, const Epilogue& epilogue) const override;

 private:
  void find_stacks(const std::byte* codes, const Band& band, std::vector<Stack>& stacks) const;

  int64_t stacks_;  // For each row of the output.
  Shape offsets_;
  Tensor weights_;                // [group, lane, channel in the group, byte]
  std::vector<std::byte> blank_;  // A row of the padding.
};

DepthwiseConv::DepthwiseConv(const IntegerConvSpec& spec, const Tensor& levels)
    : UnsignedConv(spec, levels),
      stacks_(window_lanes(spec.geometry).h),
      blank_(spec.geometry.input.w * spec.geometry.in_channels,
             static_cast<std::byte>(spec.zero_point)) {
  const ConvGeometry& g = spec.geometry;
  constexpr int64_t kColumnBytes = kGroup * kLane;
  offsets_ =
      grid_offsets(window_lanes(g), {g.padded().w * kColumnBytes, g.dilation.w * kColumnBytes});
  const int64_t lanes = std::ssize(offsets_);
  weights_ = zeros({ceil_div(g.out_channels, kGroup), lanes, kGroup, kLane}, DType::Int8);
  const Tensor rows = to_row_major(cast(levels, DType::Int8));
  const auto* from = data<int8_t>(rows);
  auto* to = mutable_data<int8_t>(weights_);
  for (int64_t c = 0; c < g.out_channels; ++c) {
    for (int64_t h = 0; h < g.kernel.h; ++h) {
      const int64_t lane = c / kGroup * lanes + h / kLane * g.kernel.w;
      int8_t* row = to + (lane * kGroup + c % kGroup) * kLane + h % kLane;
      for (int64_t w = 0; w < g.kernel.w; ++w) row[w * kGroup * kLane] = *from++;
    }
  }
}

void DepthwiseConv::find_stacks(const std::byte* codes, const Band& band,
                                std::vector<Stack>& stacks) const {
  const ConvGeometry& g = spec_.geometry;
  const Pair output = g.output();
  stacks.resize(band.pixels / output.w * stacks_);
  int64_t row = band.pixel / output.w;
  for (Stack* stack = stacks.data(); stack < stacks.data() + stacks.size(); ++row) {
    const int64_t image = row / output.h;
    int64_t h = row % output.h * g.stride.h - g.pad_begin.h;
    for (int64_t tap = 0; tap < g.kernel.h; tap += kLane, ++stack) {
      stack->height = std::min(kLane, g.kernel.h - tap);
      for (const std::byte*& from : stack->rows) {
        from = h >= 0 && h < g.input.h ? codes + (image * g.input.h + h) * std::ssize(blank_)
                                       : blank_.data();
        h += g.dilation.h;
      }
    }
  }
}

void DepthwiseConv::run(const IntegerCall& call, const Epilogue& epilogue) const {
  constexpr int64_t kPlaneLanes = 160;
  const ConvGeometry& g = spec_.geometry;
  const Chain chain = chain_of(call, epilogue);
  const int64_t groups = ceil_div(g.out_channels, kGroup);
  const int64_t lanes = std::ssize(offsets_);
  const int64_t stack_lanes = g.padded().w * kGroup;
  const int64_t cost = chain.pixels * groups * (lanes + 3 * stacks_ * g.stride.w + 6);
  const Bands bands(g, call.images,
                    {.rows = kPlaneLanes / (stacks_ * g.padded().w),
                     .multiple = threads_for(cost),
                     .in_pairs = epilogue.pool});
  const int64_t rows = bands.most_outputs() / chain.width;
  const int64_t each = panel_pixels(7 * kWindows, epilogue.pool, chain.width);
  const auto* weights = data<uint32_t>(weights_);
  const bool any_bytes = multiplies_any_bytes();
  Finisher finisher(chain, call.out);
  const int64_t items = bands.count() * groups;
  parallel_for(items, cost / std::max<int64_t>(items, 1), [&](int64_t begin, int64_t end) {
    // The columns of the padding keep what they get here.
    const Scratch<uint32_t> plane(rows * stacks_ * stack_lanes);
    std::memset(plane.data(), zero_, rows * stacks_ * stack_lanes * kLane);
    const Scratch<float> sums((each + kLeastPanel) * kGroup);
    Shape corners(bands.most_outputs());
    for (int64_t row = 0; row < rows; ++row) {
      for (int64_t w = 0; w < chain.width; ++w)
        corners[row * chain.width + w] =
            (row * stacks_ * stack_lanes + w * g.stride.w * kGroup) * kLane;
    }
    std::vector<Stack> stacks;
    const auto on_new_band = [&](const Band& band) { find_stacks(call.codes, band, stacks); };
    bands.for_items(groups, begin, end, on_new_band, [&](const Band& band, int64_t group) {
      const int64_t c = group * kGroup;
      const int64_t channels = std::min(kGroup, g.out_channels - c);
      HWY_DYNAMIC_DISPATCH(stack_rows)
      ({stacks, c, channels, g.input.w, g.in_channels, stack_lanes, lift_,
        plane.data() + g.pad_begin.w * kGroup});
      for_panels(band.pixels, each, [&](int64_t first, int64_t pixels) {
        const Panel panel{sums.data(), kGroup, band.pixel + first, pixels, c, channels};
        const LaneSums job{reinterpret_cast<const std::byte*>(plane.data()),
                           &corners[first],
                           pixels,
                           offsets_.data(),
                           lanes,
                           weights + c * lanes,
                           &corrections_[c],
                           sums.data(),
                           finisher.shortcut(panel)};
        finisher.finish(panel, HWY_DYNAMIC_DISPATCH(sum_lanes)(job, channels, any_bytes), kWindows);
      });
    });
  });
  finisher.check();
}

}  // namespace

constinit const IntegerKernel kDepthwiseKernel = IntegerKernel::of<DepthwiseConv>("depthwise");

}  // namespace stepgrad::detail::kernels
#endif
