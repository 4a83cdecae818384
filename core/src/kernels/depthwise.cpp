// One group of channels at a time, a band is staged as a plane of floats that fits the first-level
// cache. All three passes are then the same loop, `correlate`, with other lists of offsets.
#include "core/kernels/depthwise.hpp"

#include "core/kernels/layout.hpp"
#include "core/kernels/reduce.hpp"
#include "kernels/adjoint.hpp"

#ifndef STEPGRAD_DEPTHWISE_ONCE
#define STEPGRAD_DEPTHWISE_ONCE
namespace stepgrad::detail::kernels::depthwise {

// Sums in registers at once. Nine cover a multiply-add's latency, and are the taps of a 3x3 kernel.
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
  bool adds = false;  // Whether it adds to what the sums hold.
};

// One group of an image's channels.
struct Channels {
  Numbers image;
  int64_t stride;  // From one pixel to the next; if it is 1, the only channel fills the group.
  int64_t first;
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

void stage(const Channels from, const Pieces& pieces, float* plane) {
  const int64_t stride = from.stride;
  const Reader read(from.image, (pieces.back().to + pieces.back().count) * stride);
  const auto fill = [&](const Piece& piece, int64_t c, const auto& pixel) STEPGRAD_INLINE {
    for (int64_t i = 0; i < piece.count; ++i)
      store(pixel((piece.from + i) * stride), plane + (piece.to + i) * kGroup + c, kLanes);
  };
  const int64_t channels = stride == 1 ? kGroup : std::min(kGroup, stride - from.first);
  for (const Piece piece : pieces) {
    const int64_t given = piece.from == Piece::kBlank ? 0 : channels;
    for (int64_t c = ceil_div(given, kLanes) * kLanes; c < kGroup; c += kLanes)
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
      unrolled<kRows>([&](int i) STEPGRAD_INLINE {
        if (job.adds) sums[i] = sums[i] + load(out + i * kGroup, kLanes);
        store(sums[i], out + i * kGroup, kLanes);
      });
    }
  }
}

// Adds up each pixel's group of sums.
void scatter_totals(const float* sums, const int64_t* places, int64_t pixels, float* dx) {
  for (int64_t i = 0; i < pixels; ++i) {
    V total = zero();
    for (int64_t c = 0; c < kGroup; c += kLanes)
      total = total + load(sums + i * kGroup + c, kLanes);
    if (places[i] >= 0) dx[places[i]] = sum_of(total);
  }
}

}  // namespace
}  // namespace stepgrad::detail::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace stepgrad::detail::kernels {

HWY_EXPORT(stage);
HWY_EXPORT(correlate);
HWY_EXPORT(scatter_totals);

namespace depthwise {
namespace {

constexpr int64_t kPanel = 8 * kRows;  // Pixels.

int64_t taps_in(const ConvGeometry& g) { return g.kernel.h * g.kernel.w; }
int64_t room_for(int64_t rows) { return ceil_div(rows, kRows) * kRows * kGroup; }

// The rows for a band: what the first-level cache holds of one group, but
// enough that staging those which bands share costs little.
int64_t plane_rows(const ConvGeometry& g) {
  constexpr int64_t kPlanePixels = 384;
  const int64_t per_row = g.padded().h * g.padded().w / g.output().h;
  return std::max(kPlanePixels / per_row, 2 * (g.reach().h - 1) / g.stride.h);
}

}  // namespace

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
  const Shape offsets = bands.offsets(kGroup);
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
      HWY_DYNAMIC_DISPATCH(stage)({x, g.in_channels, c}, pieces, plane.data());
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

// The groups of a grey image add up, so one thread takes all of a band's.
void input_gradient(const ConvGeometry& g, int64_t images, const Numbers& dy, const float* taps,
                    const Results& dx) {
  const Adjoint adjoint(g, kGroup);
  const int64_t phases = std::ssize(adjoint.phases);
  const Bands bands(adjoint.over_dy, images, {.rows = plane_rows(adjoint.over_dy) / g.stride.h});
  const int64_t groups = ceil_div(g.out_channels, kGroup);
  const bool grey = g.in_channels == 1;
  const int64_t together = grey ? groups : 1;
  const int64_t room = room_for(bands.most_outputs());
  const int64_t cost = together * bands.most_outputs() * (2 * taps_in(g) + phases * kGroup);
  parallel_for(bands.count() * groups / together, cost, [&](int64_t begin, int64_t end) {
    const Scratch<float> plane(bands.most_inputs() * kGroup);
    const Scratch<float> sums(room * (grey ? phases : 1));
    const Scratch<float> factors(taps_in(g) * kGroup);
    const Scratch<int64_t> corners(bands.most_outputs());
    const Scratch<int64_t> places(bands.most_outputs() * phases);
    Pieces pieces;
    const auto on_new_band = [&](const Band& band) {
      bands.find_corners(band, kGroup, corners.data());
      pieces = bands.pieces(band);
      adjoint.find_places(band, places.data());
    };
    const auto body = [&](const Band& band, int64_t group) {
      const int64_t c = group * kGroup;
      HWY_DYNAMIC_DISPATCH(stage)({dy, g.out_channels, c}, pieces, plane.data());
      for (int64_t index = 0; index < phases; ++index) {
        const Adjoint::Phase& phase = adjoint.phases[index];
        float* to = factors.data();
        for (const int64_t tap : phase.taps)
          to = std::copy_n(taps + c * taps_in(g) + tap * kGroup, kGroup, to);
        float* own = sums.data() + (grey ? index * room : 0);
        HWY_DYNAMIC_DISPATCH(correlate)
        ({plane.data(), corners.data(), band.pixels, phase.offsets.data(), std::ssize(phase.taps),
          factors.data(), own, grey && group > 0});
        const int64_t* at = places.data() + index * band.pixels;
        if (!grey) {
          const int64_t channels = std::min(kGroup, g.in_channels - c);
          scatter({own, kGroup, 0, band.pixels, c, channels}, at, nullptr, 1, g.in_channels, dx);
        } else if (group + 1 == groups) {
          HWY_DYNAMIC_DISPATCH(scatter_totals)(own, at, band.pixels, static_cast<float*>(dx.data));
        }
      }
    };
    bands.for_items(groups, begin * together, end * together, on_new_band, body);
  });
}

// Here the taps are the rows, and dy gives the factors. Each part of the bands has sums of its own,
// so the result does not depend on the thread count.
Tensor weight_gradient(const ConvGeometry& g, int64_t images, const Numbers& x, const Numbers& dy) {
  const Bands bands(g, images, {.rows = plane_rows(g)});
  const Shape offsets = bands.offsets(kGroup);
  const int64_t groups = ceil_div(g.out_channels, kGroup);
  const int64_t parts = std::clamp<int64_t>(128 / groups, 1, bands.count());
  const int64_t room = room_for(taps_in(g));
  const Tensor partial = zeros({parts, groups, room / kGroup, kGroup});
  float* sums = mutable_data(partial);
  const int64_t cost = bands.count() / parts * bands.most_outputs() * (2 * taps_in(g) + kGroup);
  parallel_for(parts * groups, cost, [&](int64_t begin, int64_t end) {
    const Scratch<float> plane(bands.most_inputs() * kGroup);
    const Scratch<float> factors(bands.most_outputs() * kGroup);
    const Scratch<int64_t> corners(bands.most_outputs());
    for (int64_t part = begin / groups; part * groups < end; ++part) {
      const int64_t first = std::max<int64_t>(begin - part * groups, 0);
      const int64_t last = std::min(groups, end - part * groups);
      for (int64_t index = bands.count() * part / parts; index < bands.count() * (part + 1) / parts;
           ++index) {
        const Band band = bands[index];
        bands.find_corners(band, kGroup, corners.data());
        const Pieces pieces = bands.pieces(band);
        const Pieces outputs = {{0, band.pixels, band.pixel}};
        for (int64_t group = first; group < last; ++group) {
          const int64_t c = group * kGroup;
          HWY_DYNAMIC_DISPATCH(stage)({x, g.in_channels, c}, pieces, plane.data());
          HWY_DYNAMIC_DISPATCH(stage)({dy, g.out_channels, c}, outputs, factors.data());
          HWY_DYNAMIC_DISPATCH(correlate)
          ({plane.data(), offsets.data(), taps_in(g), corners.data(), band.pixels, factors.data(),
            sums + (part * groups + group) * room, true});
        }
      }
    }
  });
  const Tensor total = reduce(Reduction::Sum, partial, {0});
  Tensor dw = empty(g.weight_shape());
  const float* from = data(total);
  float* to = mutable_data(dw);
  for (int64_t c = 0; c < g.out_channels; ++c) {
    for (int64_t tap = 0; tap < taps_in(g); ++tap)
      *to++ = from[c / kGroup * room + tap * kGroup + c % kGroup];
  }
  return dw;
}

}  // namespace depthwise
}  // namespace stepgrad::detail::kernels
#endif
