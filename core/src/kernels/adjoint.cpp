#include "kernels/adjoint.hpp"

#include <algorithm>

namespace stepgrad::detail::kernels {
namespace {

// Along one axis, tap k adds dy[j + shift] to dx[remainder + stride * j].
struct Reach {
  Reach(const ConvGeometry& g, int64_t Pair::*axis, int64_t tap) {
    const int64_t stride = g.stride.*axis;
    const int64_t at = tap * g.dilation.*axis - g.pad_begin.*axis;
    remainder = (at % stride + stride) % stride;
    shift = (remainder - at) / stride;
  }
  int64_t remainder;
  int64_t shift;
};

}  // namespace

Adjoint::Adjoint(const ConvGeometry& geometry, int64_t step)
    : forward(geometry), over_dy{geometry.out_channels, geometry.in_channels, geometry.groups} {
  const ConvGeometry& g = geometry;
  over_dy.input = g.output();
  for (int64_t Pair::*axis : {&Pair::h, &Pair::w}) {
    const int64_t least = Reach(g, axis, g.kernel.*axis - 1).shift;
    const int64_t most = Reach(g, axis, 0).shift;
    over_dy.kernel.*axis = most - least + 1;
    over_dy.pad_begin.*axis = -least;
    over_dy.pad_end.*axis = ceil_div(g.input.*axis, g.stride.*axis) + most - over_dy.input.*axis;
  }
  const Pair count = {std::min(g.stride.h, g.input.h), std::min(g.stride.w, g.input.w)};
  phases.reserve(count.h * count.w);
  for (int64_t i = 0; i < count.h * count.w; ++i) phases.push_back({{i / count.w, i % count.w}});
  for (int64_t tap = 0; tap < g.kernel.h * g.kernel.w; ++tap) {
    const Reach down(g, &Pair::h, tap / g.kernel.w);
    const Reach across(g, &Pair::w, tap % g.kernel.w);
    if (down.remainder >= count.h || across.remainder >= count.w) continue;
    Phase& phase = phases[down.remainder * count.w + across.remainder];
    const int64_t row = down.shift + over_dy.pad_begin.h;
    phase.taps.push_back(tap);
    phase.offsets.push_back((row * over_dy.padded().w + across.shift + over_dy.pad_begin.w) * step);
  }
}

void Adjoint::find_places(const Band& band, int64_t* places) const {
  const Pair size = over_dy.output();
  const Pair input = forward.input;
  const Pair stride = forward.stride;
  for (const Phase& phase : phases) {
    int64_t image = band.pixel / size.w / size.h;
    int64_t j = band.pixel / size.w % size.h;
    for (const int64_t* end = places + band.pixels; places < end;) {
      const int64_t h = phase.remainder.h + j * stride.h;
      const int64_t row = (image * input.h + h) * input.w;
      for (int64_t i = 0, w = phase.remainder.w; i < size.w; ++i, w += stride.w)
        *places++ = h < input.h && w < input.w ? row + w : -1;
      if (++j == size.h) j = 0, ++image;
    }
  }
}

}  // namespace stepgrad::detail::kernels
