// Both gradients in one walk over the input's pixels. Each pixel meets the same few of dy in both:
// times the weights they give its gradient, and times its value they add to the weights'.
#include "core/kernels/depthwise.hpp"
#include "core/kernels/reduce.hpp"
#include "kernels/adjoint.hpp"
#include "kernels/planes.hpp"

#ifndef STEPGRAD_DEPTHWISE_GRADIENTS_ONCE
#define STEPGRAD_DEPTHWISE_GRADIENTS_ONCE
namespace stepgrad::detail::kernels::depthwise {

// One phase of a band, for one group of channels.
struct Walk {
  const Adjoint::Phase& phase;
  const float* plane;  // Of dy.
  const int64_t* corners;
  const int64_t* places;
  int64_t pixels;
  int64_t channel;
  int64_t channels;
  int64_t stride;  // Of x and dx. If it is 1, the channels' gradients add up.
  Numbers x;
  Results dx;
  const float* weights;  // [tap, channel in the group], or null.
  float* dw;             // Likewise, to add to.
  float* partial;        // Of each pixel's gradient, between one set of taps and the next.
};

}  // namespace stepgrad::detail::kernels::depthwise
#endif

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/depthwise_gradients.cpp"
#include <hwy/foreach_target.h>

#include "kernels/numbers-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace stepgrad::detail::kernels::HWY_NAMESPACE {
namespace {

using namespace depthwise;

// Up to kTaps of the phase's taps from `first`. Those that it lacks have a weight of 0.
template <int kTaps>
void walk_taps(const Walk& walk, int64_t first) {
  const int64_t count = std::min<int64_t>(kTaps, std::ssize(walk.phase.taps) - first);
  const bool is_last = first + count == std::ssize(walk.phase.taps);
  const int64_t stride = walk.stride;
  const bool grey = stride == 1;
  const Reader x(walk.x, walk.pixels * stride);
  const Writer dx(walk.dx, walk.pixels * stride);
  const bool plain = x && dx && !grey && first == 0 && is_last;
  const auto body = [&](int64_t c, int64_t n) STEPGRAD_INLINE {
    V weights[kTaps];
    V dw[kTaps];
    const float* taps[kTaps];
    unrolled<kTaps>([&](int i) STEPGRAD_INLINE {
      const bool used = i < count && walk.weights;
      weights[i] =
          used ? load(walk.weights + walk.phase.taps[first + i] * kGroup + c, kLanes) : zero();
      taps[i] = walk.plane +
                (count > 0 ? walk.phase.offsets[first + std::min<int64_t>(i, count - 1)] : 0) + c;
      dw[i] = zero();
    });
    const int64_t* const corners = walk.corners;
    const int64_t* const places = walk.places;
    const int64_t channel = walk.channel + c;
    for (int64_t pixel = 0, pixels = walk.pixels; pixel < pixels; ++pixel) {
      if (places[pixel] < 0) continue;
      const int64_t at = grey ? places[pixel] : places[pixel] * stride + channel;
      const V value = !x ? zero() : grey ? splat(hn::GetLane(x(at, 1))) : x(at, n);
      V sum = first == 0 ? zero() : load(walk.partial + pixel * kGroup + c, kLanes);
      unrolled<kTaps>([&](int i) STEPGRAD_INLINE {
        const V dy = load(taps[i] + corners[pixel], kLanes);
        sum = hn::MulAdd(dy, weights[i], sum);
        dw[i] = hn::MulAdd(dy, value, dw[i]);
      });
      if (!is_last) {
        store(sum, walk.partial + pixel * kGroup + c, kLanes);
      } else if (dx && grey) {
        static_cast<float*>(walk.dx.data)[at] += sum_of(sum);
      } else if (dx) {
        dx(sum, at, n);
      }
    }
    unrolled<kTaps>([&](int i) STEPGRAD_INLINE {
      if (i < count) accumulate(dw[i], walk.dw + walk.phase.taps[first + i] * kGroup + c, kLanes);
    });
  };
  for_vectors_if(walk.channels, body,
                 plain && x.dtype() == DType::UInt8 && dx.dtype() == DType::BFloat16,
                 plain && x.dtype() == DType::Float32 && dx.dtype() == DType::Float32);
}

void walk_phase(const Walk& walk) {
  constexpr int kMostTaps = 9;
  int64_t first = 0;
  do {
    const int64_t left = std::ssize(walk.phase.taps) - first;
    (left <= 2 ? walk_taps<2> : left <= 4 ? walk_taps<4> : walk_taps<kMostTaps>)(walk, first);
    first += kMostTaps;
  } while (first < std::ssize(walk.phase.taps));
}

}  // namespace
}  // namespace stepgrad::detail::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace stepgrad::detail::kernels {

HWY_EXPORT(walk_phase);

namespace depthwise {
namespace {

// From [part, group, tap, channel in the group].
Tensor summed_weights(const ConvGeometry& g, const Tensor& partial) {
  const Tensor total = reduce(Reduction::Sum, partial, {0});
  Tensor dw = empty(g.weight_shape());
  const float* from = data(total);
  float* to = mutable_data(dw);
  for (int64_t c = 0; c < g.out_channels; ++c) {
    for (int64_t tap = 0; tap < taps_in(g); ++tap)
      *to++ = from[(c / kGroup * taps_in(g) + tap) * kGroup + c % kGroup];
  }
  return dw;
}

}  // namespace

// Each part of the bands has sums of its own, so the result does not depend on the thread count.
// The groups of a grey image add up, so one thread takes all of a part's.
Tensor gradients(const ConvGeometry& g, int64_t images, const Numbers& x, const Numbers& dy,
                 const float* taps, const Results& dx) {
  const Adjoint adjoint(g, kGroup);
  const int64_t phases = std::ssize(adjoint.phases);
  const Bands bands(adjoint.over_dy, images, {.rows = plane_rows(adjoint.over_dy) / g.stride.h});
  const int64_t groups = ceil_div(g.out_channels, kGroup);
  const int64_t together = g.in_channels == 1 ? groups : 1;
  if (g.in_channels == 1 && dx.data)
    std::fill_n(static_cast<float*>(dx.data), numel(g.input_shape(images)), 0.0F);
  const int64_t parts = std::clamp<int64_t>(64 * together / groups, 1, bands.count());
  const int64_t room = taps_in(g) * kGroup;
  const Tensor partial = empty({parts, groups, taps_in(g), kGroup});
  float* sums = mutable_data(partial);
  const int64_t cost =
      together * bands.count() / parts * bands.most_outputs() * (2 * taps_in(g) + phases * kGroup);
  parallel_for(parts * groups / together, cost, [&](int64_t begin, int64_t end) {
    begin *= together;
    end *= together;
    std::fill(sums + begin * room, sums + end * room, 0.0F);
    const Scratch<float> plane(bands.most_inputs() * kGroup);
    const Scratch<float> between(bands.most_outputs() * kGroup);
    const Scratch<int64_t> corners(bands.most_outputs());
    const Scratch<int64_t> places(bands.most_outputs() * phases);
    const auto walk_band = [&](const Band& band, int64_t part) {
      bands.find_corners(band, kGroup, corners.data());
      adjoint.find_places(band, places.data());
      const Pieces pieces = bands.pieces(band);
      for (int64_t item = std::max(begin, part * groups); item < std::min(end, (part + 1) * groups);
           ++item) {
        const int64_t c = item % groups * kGroup;
        stage({dy, g.out_channels, c}, pieces, plane.data());
        for (int64_t phase = 0; phase < phases; ++phase) {
          HWY_DYNAMIC_DISPATCH(walk_phase)
          ({adjoint.phases[phase], plane.data(), corners.data(),
            places.data() + phase * band.pixels, band.pixels, c,
            std::min(kGroup, g.out_channels - c), g.in_channels, x, dx,
            dx.data ? taps + c * taps_in(g) : nullptr, sums + item * room, between.data()});
        }
      }
    };
    for (int64_t part = begin / groups; part * groups < end; ++part) {
      const IndexRange own = portion(bands.count(), part, parts);
      for (int64_t i = own.begin; i < own.end; ++i) walk_band(bands[i], part);
    }
  });
  return x.data ? summed_weights(g, partial) : Tensor();
}

}  // namespace depthwise
}  // namespace stepgrad::detail::kernels
#endif
