#include "core/kernels/depthwise.hpp"

#include "core/kernels/layout.hpp"
#include "kernels/planes.hpp"

#ifndef STEPGRAD_DEPTHWISE_ONCE
#define STEPGRAD_DEPTHWISE_ONCE
namespace stepgrad::detail::kernels::depthwise {

// Sums in registers at once. Nine cover a multiply-add's latency.
constexpr int64_t kRows = 9;

// sums[row] = the sum over k of plane[corners[row] + offsets[k]] * factors[k], each a whole group.
// `sums` has room for a multiple of kRows.
struct Correlation {
  const float* plane;
  const int64_t* corners;
  int64_t rows;
  const int64_t* offsets;
  int64_t count;
  const float* factors;
  float* sums;
};

}  // namespace stepgrad::detail::kernels::depthwise
#endif

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/depthwise.cpp"
#include <hwy/foreach_target.h>

#include "kernels/numbers-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace stepgrad::detail::kernels::HWY_NAMESPACE {
namespace {

using namespace depthwise;

void stage_plane(const Channels from, const Pieces& pieces, float* plane) {
  const int64_t stride = from.stride;
  const Reader read(from.image, (pieces.back().to + pieces.back().count) * stride);
  const auto fill = [&](const Piece& piece, int64_t c, const auto& pixel) STEPGRAD_INLINE {
    for (int64_t i = 0; i < piece.count; ++i)
      store(pixel((piece.from + i) * stride), plane + (piece.to + i) * kGroup + c, kLanes);
  };
  const int64_t channels = stride == 1 ? kGroup : std::min(kGroup, stride - from.first);
  for (const Piece piece : pieces) {
    const int64_t given = piece.from == Piece::kBlank ? 0 : channels;
    for (int64_t c = round_up(given, kLanes); c < kGroup; c += kLanes)
      fill(piece, c, [](int64_t /*at*/) STEPGRAD_INLINE { return zero(); });
    if (stride == 1) {
      for (int64_t c = 0; c < given; c += kLanes)
        fill(piece, c, [&](int64_t at) STEPGRAD_INLINE { return splat(hn::GetLane(read(at, 1))); });
      continue;
    }
    for_vectors_of<DType::BFloat16, DType::UInt8>(
        read.dtype(), given, [&](int64_t c, int64_t n) STEPGRAD_INLINE {
          fill(piece, c, [&](int64_t at) STEPGRAD_INLINE { return read(at + from.first + c, n); });
        });
  }
}

void correlate(const Correlation job) {
  for (int64_t first = 0; first < job.rows; first += kRows) {
    for (int64_t c = 0; c < kGroup; c += kLanes) {
      float* out = job.sums + first * kGroup + c;
      const float* windows[kRows];
      V sums[kRows];
      unrolled<kRows>([&](int i) STEPGRAD_INLINE {
        windows[i] = job.plane + job.corners[std::min(first + i, job.rows - 1)] + c;
        sums[i] = zero();
      });
      for (int64_t k = 0; k < job.count; ++k) {
        const V factor = load(job.factors + k * kGroup + c, kLanes);
        const int64_t offset = job.offsets[k];
        unrolled<kRows>([&](int i) STEPGRAD_INLINE {
          sums[i] = hn::MulAdd(load(windows[i] + offset, kLanes), factor, sums[i]);
        });
      }
      unrolled<kRows>([&](int i) STEPGRAD_INLINE { store(sums[i], out + i * kGroup, kLanes); });
    }
  }
}

}  // namespace
}  // namespace stepgrad::detail::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace stepgrad::detail::kernels {

HWY_EXPORT(stage_plane);
HWY_EXPORT(correlate);

namespace depthwise {
namespace {

constexpr int64_t kPanel = 8 * kRows;  // Pixels.

int64_t room_for(int64_t rows) { return round_up(rows, kRows) * kGroup; }

}  // namespace

void stage(const Channels& from, const Pieces& pieces, float* plane) {
  HWY_DYNAMIC_DISPATCH(stage_plane)(from, pieces, plane);
}

bool suits(const ConvGeometry& g) {
  if (!Bands::suit(g)) return false;
  if (g.in_channels == 1) return g.kernel == Pair(3) && g.out_channels >= kGroup / 2;
  return g.groups == g.in_channels && g.groups == g.out_channels;
}

Tensor taps_of(const Tensor& weight) {
  const int64_t channels = weight.size(0);
  const int64_t taps = weight.numel() / channels;
  const Tensor rows = to_row_major(cast(weight, DType::Float32));
  Tensor packed = zeros({ceil_div(channels, kGroup), taps, kGroup});
  const float* from = data(rows);
  float* to = mutable_data(packed);
  for (int64_t c = 0; c < channels; ++c) {
    for (int64_t tap = 0; tap < taps; ++tap)
      to[(c / kGroup * taps + tap) * kGroup + c % kGroup] = *from++;
  }
  return packed;
}

void forward(const ConvGeometry& g, int64_t images, const Numbers& x, const float* taps,
             const Chain& chain, const Results& out) {
  const Bands bands(g, images, {.rows = plane_rows(g), .in_pairs = chain.stages.pool});
  const Shape offsets = tap_offsets(g, kGroup);
  const int64_t groups = ceil_div(g.out_channels, kGroup);
  const int64_t each = panel_pixels(kPanel, chain.stages.pool, chain.width);
  const int64_t cost = bands.most_outputs() * (2 * taps_in(g) + kGroup);
  Finisher finisher(chain, out);
  parallel_for(bands.count() * groups, cost, [&](int64_t begin, int64_t end) {
    const Scratch<float> plane(bands.most_inputs() * kGroup);
    const Scratch<float> sums(room_for(each + kLeastPanel));
    const Scratch<int64_t> corners(bands.most_outputs());
    Pieces pieces;
    const auto on_new_band = [&](const Band& band) {
      bands.find_corners(band, kGroup, corners.data());
      pieces = bands.pieces(band);
    };
    bands.for_items(groups, begin, end, on_new_band, [&](const Band& band, int64_t group) {
      const int64_t c = group * kGroup;
      stage({x, g.in_channels, c}, pieces, plane.data());
      for_panels(band.pixels, each, [&](int64_t first, int64_t pixels) {
        HWY_DYNAMIC_DISPATCH(correlate)
        ({plane.data(), corners.data() + first, pixels, offsets.data(), taps_in(g),
          taps + c * taps_in(g), sums.data()});
        const int64_t channels = std::min(kGroup, g.out_channels - c);
        finisher.finish({sums.data(), kGroup, band.pixel + first, pixels, c, channels});
      });
    });
  });
  finisher.check();
}

}  // namespace depthwise
}  // namespace stepgrad::detail::kernels
#endif
