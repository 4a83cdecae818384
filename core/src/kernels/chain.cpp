#include "core/kernels/chain.hpp"

#include <atomic>
#include <cmath>

#include "kernels/tiles.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/chain.cpp"
#include <hwy/foreach_target.h>

#include "kernels/rounding-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace stepgrad::detail::kernels::HWY_NAMESPACE {
namespace {

// The affine and add stages for n channels from c.
struct Front {
  HWY_INLINE Front(const Chain& chain, int64_t c, int64_t lanes)
      : scale(chain.stages.scale.empty() ? splat(1) : load(&chain.stages.scale[c], lanes)),
        shift(chain.stages.shift.empty() ? splat(-0.0F) : load(&chain.stages.shift[c], lanes)),
        source(chain.source),
        residual(chain.residual),
        n(lanes) {}

  HWY_INLINE V operator()(int64_t at) const {
    fetch_ahead(source + at);
    const V y = load(source + at, n) * scale + shift;
    if (!residual) return y;
    fetch_ahead(residual + at);
    return y + load(residual + at, n);
  }

  V scale;
  V shift;
  const float* source;
  const float* residual;
  int64_t n;
};

// Pooling comes before the clamp here: the clamp never reorders values, so the result is the same
// for a quarter of the work. Returns false if it met a NaN that no code can hold.
template <bool kPool, bool kQuantize>
bool forward_tile(const Chain& chain, const Tile tile, void* out) {
  Rounder rounder(chain.stages.lattice.value_or(Lattice{}));
  const V low = splat(chain.stages.low);
  const V high = splat(chain.stages.high);
  if constexpr (kQuantize) rounder.narrow(low, high);
  const int64_t right = tile.channels;
  const int64_t down = chain.width * tile.channels;
  M nan = first_lanes(0);
  for_vectors(tile.channels, [&](int64_t c, int64_t n) STEPGRAD_INLINE {
    const Front front(chain, c, n);
    for (int64_t pixel = 0; pixel < tile.pixels; ++pixel) {
      const int64_t at = tile.in + (kPool ? 2 : 1) * pixel * right + c;
      const int64_t to = tile.out + pixel * right + c;
      V y = front(at);
      if constexpr (kPool) {
        y = larger(larger(y, front(at + right)),
                   larger(front(at + down), front(at + down + right)));
      }
      if constexpr (kQuantize) {
        nan = hn::Or(nan, hn::IsNaN(y));
        rounder.store_code(rounder.scaled(y), static_cast<uint8_t*>(out) + to, n);
      } else {
        fetch_ahead(static_cast<float*>(out) + to);
        store(clamped(y, low, high), static_cast<float*>(out) + to, n);
      }
    }
  });
  return hn::AllFalse(Floats(), nan);
}

template <bool kPool>
auto forward_for(const Chain& chain) {
  return chain.stages.lattice ? forward_tile<kPool, true> : forward_tile<kPool, false>;
}

bool forward_tiles(const Chain& chain, const Tiles& tiles, int64_t begin, int64_t end, void* out) {
  const auto kernel = (chain.stages.pool ? forward_for<true> : forward_for<false>)(chain);
  bool numbers = true;
  for (int64_t i = begin; i < end; ++i) numbers &= kernel(chain, tiles[i], out);
  return numbers;
}

// `sums` holds the step's and the outside sum, then dz's and the centered one for each channel.
template <bool kPool, bool kQuantize, bool kGain>
void backward_tile(const Chain& chain, const ChainBackward pass, const Tile tile, float* sums,
                   Coverage& coverage) {
  const Rounder rounder(chain.stages.lattice.value_or(Lattice{}));
  const V low = splat(chain.stages.low);
  const V high = splat(chain.stages.high);
  // No value compares with NaN, so an absent bound stops no gradient, even at infinity.
  const V stop_low = std::isinf(chain.stages.low) ? splat(NAN) : low;
  const V stop_high = std::isinf(chain.stages.high) ? splat(NAN) : high;
  const int64_t right = tile.channels;
  const int64_t down = chain.width * tile.channels;
  StepSums steps;
  Covered covered;
  for_vectors(tile.channels, [&](int64_t c, int64_t n) STEPGRAD_INLINE {
    const Front front(chain, c, n);
    const auto channel = [&](const float* values)
                             STEPGRAD_INLINE { return values ? load(values + c, n) : zero(); };
    const V mean = channel(pass.mean);
    const V gain = channel(pass.gain);
    const V slope = channel(pass.slope);
    const V bias = channel(pass.bias);
    V sum = zero();
    V centered_sum = zero();
    const auto deliver = [&](int64_t at, V dz) STEPGRAD_INLINE {
      const V centered = load(front.source + at, n) - mean;
      if constexpr (kGain) {
        dz = hn::MulAdd(gain, dz, hn::MulAdd(slope, centered, bias));
      } else {
        sum = sum + dz;
        centered_sum = hn::MulAdd(dz, centered, centered_sum);
      }
      if (!kGain && !pass.out) return;
      fetch_ahead(pass.out + at);
      store(dz, pass.out + at, n);
    };
    for (int64_t pixel = 0; pixel < tile.pixels; ++pixel) {
      const int64_t at = tile.in + (kPool ? 2 : 1) * pixel * right + c;
      V y = front(at);
      M second = first_lanes(0);
      M fourth = second;
      M lower = second;
      if constexpr (kPool) {
        const V top_right = front(at + right);
        const V bottom_left = front(at + down);
        const V bottom_right = front(at + down + right);
        second = beats(top_right, y);
        fourth = beats(bottom_right, bottom_left);
        const V top = hn::IfThenElse(second, top_right, y);
        const V bottom = hn::IfThenElse(fourth, bottom_right, bottom_left);
        lower = beats(bottom, top);
        y = hn::IfThenElse(lower, bottom, top);
      }
      const float* grad = pass.grad + tile.out + pixel * right + c;
      fetch_ahead(grad);
      V dz = load(grad, n);
      if constexpr (kQuantize) {
        const V x = bounded(y, low, high);
        const V v = rounder.scaled(x);
        if constexpr (!kGain) covered.add(rounder, x, v, n);
        dz = kGain ? hn::IfThenElseZero(rounder.inside(v), dz)
                   : steps.add(rounder, v, rounder.level(v), dz);
      }
      dz = hn::IfThenZeroElse(hn::Or(y <= stop_low, y >= stop_high), dz);
      if constexpr (kPool) {
        const V top = hn::IfThenZeroElse(lower, dz);
        const V bottom = hn::IfThenElseZero(lower, dz);
        deliver(at, hn::IfThenZeroElse(second, top));
        deliver(at + right, hn::IfThenElseZero(second, top));
        deliver(at + down, hn::IfThenZeroElse(fourth, bottom));
        deliver(at + down + right, hn::IfThenElseZero(fourth, bottom));
      } else {
        deliver(at, dz);
      }
    }
    if (pass.mean && !kGain) {
      accumulate(sum, sums + 2 + c, n);
      accumulate(centered_sum, sums + 2 + tile.channels + c, n);
    }
  });
  if constexpr (kQuantize && !kGain) {
    coverage += covered.total(tile.pixels * tile.channels);
    sums[0] += sum_of(steps.step);
    sums[1] += sum_of(steps.outside);
  }
}

template <bool kPool>
auto backward_for(const Chain& chain, const ChainBackward& pass) {
  if (chain.stages.lattice)
    return pass.gain ? backward_tile<kPool, true, true> : backward_tile<kPool, true, false>;
  return pass.gain ? backward_tile<kPool, false, true> : backward_tile<kPool, false, false>;
}

Coverage backward_tiles(const Chain& chain, const ChainBackward& pass, const Tiles& tiles,
                        int64_t begin, int64_t end, float* sums) {
  const auto kernel = (chain.stages.pool ? backward_for<true> : backward_for<false>)(chain, pass);
  Coverage coverage;
  for (int64_t i = begin; i < end; ++i) kernel(chain, pass, tiles[i], sums, coverage);
  return coverage;
}

}  // namespace
}  // namespace stepgrad::detail::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace stepgrad::detail::kernels {

HWY_EXPORT(forward_tiles);
HWY_EXPORT(backward_tiles);

Chain Chain::over(const Epilogue& stages, const Shape& shape, const Order& order,
                  const float* source, const float* residual) {
  const int64_t channels = order.empty() ? 1 : std::max<int64_t>(shape[order.back()], 1);
  return {stages, numel(shape) / channels, channels, stages.pool ? shape[3] : 0, source, residual};
}

void chain_forward(const Chain& chain, void* out) {
  const Tiles tiles(chain);
  std::atomic<bool> numbers = true;
  // Quantizing costs several times a copy.
  parallel_for(tiles.count(), tiles.cost() * (chain.stages.lattice ? 4 : 1),
               [&](int64_t begin, int64_t end) {
                 if (!HWY_DYNAMIC_DISPATCH(forward_tiles)(chain, tiles, begin, end, out))
                   numbers = false;
               });
  if (!numbers) refuse_nan();
}

ChainSums chain_backward(const Chain& chain, const ChainBackward& pass) {
  const Tiles tiles(chain, pass.mean != nullptr);
  const Partition partition(tiles.count(), tiles.cost());
  const int64_t channels = pass.mean && !pass.gain ? chain.channels : 0;
  // Whole cache lines for each part keep the threads out of each other's way.
  const int64_t stride = ceil_div(2 + 2 * channels, 16) * 16;
  const Tensor partial = zeros({partition.parts, stride});
  float* sums = mutable_data(partial);
  std::vector<Coverage> coverage(partition.parts);
  partition.run([&](int64_t part, int64_t begin, int64_t end) {
    coverage[part] =
        HWY_DYNAMIC_DISPATCH(backward_tiles)(chain, pass, tiles, begin, end, sums + part * stride);
  });
  ChainSums total{std::vector<double>(channels), std::vector<double>(channels)};
  for (int64_t part = 0; part < partition.parts; ++part, sums += stride) {
    total.step += sums[0];
    total.outside += sums[1];
    total.coverage += coverage[part];
    for (int64_t c = 0; c < channels; ++c) {
      total.dz[c] += sums[2 + c];
      total.dz_centered[c] += sums[2 + channels + c];
    }
  }
  return total;
}

}  // namespace stepgrad::detail::kernels
#endif
