#include "kernels/integer/stochastic.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/integer/stochastic.cpp"
#include <hwy/foreach_target.h>

#include "kernels/numbers-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace stepgrad::detail::kernels::HWY_NAMESPACE {
namespace {

using namespace rounded;

HWY_INLINE W words(uint32_t value) { return hn::Set(Words(), value); }

// The bits of magnitudes are in their order, with NaN above them all.
void raise_channels(const GradientPart part, float* largest) {
  const Reader read(part.dy, part.pixels * part.stride);
  for_vectors_of<DType::BFloat16>(
      read.dtype(), part.channels, [&](int64_t c, int64_t n) STEPGRAD_INLINE {
        auto most = hn::BitCast(Ints(), load(largest + c, n));
        for (int64_t pixel = part.pixel; pixel < part.pixel + part.pixels; ++pixel) {
          const V size = hn::Abs(read(pixel * part.stride + part.channel + c, n));
          most = hn::Max(most, hn::BitCast(Ints(), size));
        }
        store(hn::BitCast(Floats(), most), largest + c, n);
      });
}

// The noise goes round a circle by irrational angles, one for each pixel and another for each
// channel. So any run of elements gets it evenly spread, and their errors cancel sooner than
// independent ones would.
class Dither {
 public:
  HWY_INLINE Dither(const Rounding& rounding, int64_t pixel, int64_t channel, V factors, int zero)
      : factors_(factors * splat(256)),
        shifter_(splat(Rounder::kShifter + static_cast<float>(256 * zero))),
        angle_(words(rounding.seed + static_cast<uint32_t>(pixel) * kPerPixel) +
               hn::Iota(Words(), static_cast<uint32_t>(channel)) * words(kPerChannel)) {}

  // The next pixel's code in the second byte. The first holds the fraction, to which noise adds.
  HWY_INLINE W operator()(V dy) {
    angle_ = angle_ + words(kPerPixel);
    return hn::BitCast(Words(), hn::MulAdd(dy, factors_, shifter_)) + hn::ShiftRight<24>(angle_);
  }

 private:
  static constexpr uint32_t kPerPixel = 0xC13FA9A9;
  static constexpr uint32_t kPerChannel = 0x91E10DA5;
  V factors_;
  V shifter_;
  W angle_;
};

void round_bytes(const GradientPart part, const Rounding& rounding, uint8_t zero, uint8_t* to,
                 int64_t stride) {
  const Reader read(part.dy, 0);
  for_vectors_of<DType::BFloat16>(
      read.dtype(), part.channels, [&](int64_t c, int64_t n) STEPGRAD_INLINE {
        Dither dither(rounding, part.pixel, part.channel + c, load(rounding.factors + c, n), zero);
        const int64_t first = part.pixel * part.stride + part.channel + c;
        for (int64_t i = 0; i < part.pixels; ++i) {
          const W code = hn::ShiftRight<8>(dither(read(first + i * part.stride, n)));
          store_low_bytes(hn::BitCast(Floats(), code), to + i * stride + c, n);
        }
      });
}

void round_lanes(const GradientPart part, const Rounding& rounding, int64_t apart, int64_t end,
                 uint32_t* to) {
  const Reader read(part.dy, 0);
  if (part.channels < kGroup) std::fill_n(to, part.pixels * kGroup, 0);
  for_vectors_of<DType::BFloat16>(
      read.dtype(), part.channels, [&](int64_t c, int64_t n) STEPGRAD_INLINE {
        Dither dither(rounding, 4 * part.pixel, part.channel + c, load(rounding.factors + c, n), 0);
        const auto code = [&](int64_t pixel) STEPGRAD_INLINE {
          const V dy = pixel < end ? read(pixel * part.stride + part.channel + c, n) : zero();
          return hn::And(dither(dy), words(0xFF00));
        };
        uint32_t* out = to + c;
        for (int64_t pixel = part.pixel; pixel < part.pixel + part.pixels; ++pixel, out += kGroup) {
          W lane = hn::ShiftRight<8>(code(pixel));
          lane = hn::Or(lane, code(pixel + apart));
          lane = hn::Or(lane, hn::ShiftLeft<8>(code(pixel + 2 * apart)));
          lane = hn::Or(lane, hn::ShiftLeft<16>(code(pixel + 3 * apart)));
          hn::StoreU(lane, Words(), out);
        }
      });
}

void scatter_panel(const Panel panel, const int64_t* places, const float* base, float scale,
                   int64_t channels, const Results& dx) {
  const Writer out(dx, panel.pixels * channels);
  for_vectors_of<DType::BFloat16>(
      out.dtype(), panel.channels, [&](int64_t c, int64_t n) STEPGRAD_INLINE {
        const V zero_sum = load(base + c, n);
        for (int64_t i = 0; i < panel.pixels; ++i) {
          const int64_t place = places[panel.pixel + i];
          const V sum = load(panel.sums + i * panel.stride + c, n);
          if (place >= 0)
            out((sum - zero_sum) * splat(scale), place * channels + panel.channel + c, n);
        }
      });
}

void add_scaled_runs(const float* sums, const Runs2d runs, const float* base, const float* scales,
                     bool adds, float* to) {
  for (int64_t c = 0; c < runs.length; c += kLanes) {
    const V zero_sum = load(base + c, kLanes);
    const V scale = load(scales + c, kLanes);
    float* out = to + c / kGroup * runs.to_stride + c % kGroup;
    for (int64_t run = 0; run < runs.count; ++run, out += kGroup) {
      const V sum = load(sums + run * runs.from_stride + c, kLanes) - zero_sum;
      fetch(out, runs.count * kGroup);
      store(hn::MulAdd(sum, scale, adds ? load(out, kLanes) : zero()), out, kLanes);
    }
  }
}

}  // namespace
}  // namespace stepgrad::detail::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace stepgrad::detail::kernels {

HWY_EXPORT(raise_channels);
HWY_EXPORT(round_bytes);
HWY_EXPORT(round_lanes);
HWY_EXPORT(scatter_panel);
HWY_EXPORT(add_scaled_runs);

void rounded::raise_to_largest(const GradientPart& part, float* largest) {
  HWY_DYNAMIC_DISPATCH(raise_channels)(part, largest);
}

void rounded::round_to_bytes(const GradientPart& part, const Rounding& rounding, uint8_t zero,
                             std::byte* to, int64_t stride) {
  HWY_DYNAMIC_DISPATCH(round_bytes)(part, rounding, zero, reinterpret_cast<uint8_t*>(to), stride);
}

void rounded::round_to_lanes(const GradientPart& part, const Rounding& rounding, int64_t apart,
                             int64_t end, uint32_t* to) {
  HWY_DYNAMIC_DISPATCH(round_lanes)(part, rounding, apart, end, to);
}

void rounded::scatter(const Panel& panel, const int64_t* places, const float* base, float scale,
                      int64_t channels, const Results& dx) {
  HWY_DYNAMIC_DISPATCH(scatter_panel)(panel, places, base, scale, channels, dx);
}

void rounded::add_scaled(const float* sums, const Runs2d& runs, const float* base,
                         const float* scales, bool adds, float* to) {
  HWY_DYNAMIC_DISPATCH(add_scaled_runs)(sums, runs, base, scales, adds, to);
}

}  // namespace stepgrad::detail::kernels
#endif
