#include "core/kernels/chain.hpp"

#include <bit>
#include <new>
#include <utility>

#include "kernels/scratch.hpp"
#include "kernels/tiles.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/chain.cpp"
#include <hwy/foreach_target.h>

#include "kernels/estimate-inl.hpp"
#include "kernels/functions-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace stepgrad::detail::kernels::HWY_NAMESPACE {
namespace {

// A tile's source, which a panel has apart from the rest and with a stride of its own.
struct Source {
  Numbers elements;
  int64_t first;
  int64_t stride;
  const std::byte* estimates;  // For each vector of channels, or null.
};

HWY_INLINE Rounder clamping_rounder(const Epilogue& stages) {
  Rounder rounder(*stages.lattice);
  rounder.narrow(splat(stages.low), splat(stages.high));
  return rounder;
}

void make_estimates(const Epilogue& stages, int64_t channels, std::byte* memory) {
  static_assert(sizeof(Estimate) == kLanes * kEstimateBytes);
  const Rounder rounder = clamping_rounder(stages);
  for_vectors(channels, [&](int64_t c, int64_t n) STEPGRAD_INLINE {
    new (memory + c * kEstimateBytes) Estimate(Affine(stages, c, n), rounder);
  });
}

// `kMiddle` is Pool or Function if the chain has that stage. Pooling comes before the clamp here:
// the clamp never reorders values, so the result is the same for a quarter of the work. Returns
// false if it met a NaN that no code can hold.
template <Stage kMiddle, bool kQuantize>
bool forward_tile(const Chain& chain, const Source& from, const Tile tile, const Results& results) {
  constexpr bool kPool = kMiddle == Stage::Pool;
  const Epilogue& stages = chain.stages;
  constexpr bool kRoundingClamps = kQuantize && kMiddle != Stage::Function;
  const Rounder rounder =
      kRoundingClamps ? clamping_rounder(stages) : Rounder(stages.lattice.value_or(Lattice{}));
  const Unary function = stages.function.value_or(Unary::Swish);
  const V low = splat(stages.low);
  const V high = splat(stages.high);
  const Reader source(from.elements, tile.ahead);
  const Reader residual(chain.residual, tile.ahead);
  const Writer out(results, kPool ? tile.ahead / 4 : tile.ahead);
  auto* const codes = static_cast<uint8_t*>(results.data);
  const int64_t first = from.first;
  const int64_t stride = from.stride;
  const int64_t width = chain.width;
  M nan = first_lanes(0);
  const auto vector = [&](int64_t c, int64_t n) STEPGRAD_INLINE {
    const Affine affine(stages, tile.channel + c, n);
    const auto front = [&](int64_t pixel) STEPGRAD_INLINE {
      return affine(source(first + pixel * stride + c, n), residual,
                    tile.in + pixel * tile.stride + c);
    };
    for (int64_t pixel = 0; pixel < tile.pixels; ++pixel) {
      V y = front(kPool ? 2 * pixel : pixel);
      if constexpr (kPool) {
        y = larger(larger(y, front(2 * pixel + 1)),
                   larger(front(2 * pixel + width), front(2 * pixel + width + 1)));
      }
      if constexpr (!kRoundingClamps) y = clamped(y, low, high);
      if constexpr (kMiddle == Stage::Function) y = activation(function, y);
      const int64_t to = tile.out + pixel * tile.stride + c;
      if constexpr (kQuantize) {
        nan = hn::Or(nan, hn::IsNaN(y));
        rounder.store_code(rounder.scaled(y), codes + to, n);
      } else {
        out(y, to, n);
      }
    }
  };
  const bool plain = kQuantize || out.dtype() == DType::Float32;
  const bool shorts = plain && source.dtype() == DType::Int16;
  const bool floats = plain && source.dtype() == DType::Float32;
  const bool adds_floats =
      kMiddle == Stage::Clamp && residual && residual.dtype() == DType::Float32;
  for_vectors_if(tile.channels, vector, shorts && !residual, floats && !residual,
                 shorts && adds_floats, floats && adds_floats,
                 kMiddle == Stage::Clamp && floats && residual && residual.dtype() == DType::UInt8);
  return hn::AllFalse(Floats(), nan);
}

// The few pixels of one vector of channels among which an estimate is in doubt.
template <bool kPool>
HWY_NOINLINE bool forward_few(const Chain& chain, Source from, Tile tile, int64_t begin,
                              int64_t end, int64_t c, const Results& results) {
  from.first += (kPool ? 2 : 1) * begin * from.stride + c;
  tile.out += begin * tile.stride + c;
  tile.pixels = end - begin;
  tile.channel += c;
  tile.channels = std::min(kLanes, tile.channels - c);
  return forward_tile<(kPool ? Stage::Pool : Stage::Clamp), true>(chain, from, tile, results);
}

template <bool kPool>
bool estimate_tile(const Chain& chain, const Source& from, const Tile tile,
                   const Results& results) {
  constexpr int64_t kFew = 4;
  const Reader source(from.elements, tile.ahead);
  const int64_t stride = from.stride;
  const int64_t down = chain.width * stride;
  const auto* estimates = reinterpret_cast<const Estimate*>(from.estimates);
  bool numbers = true;
  for_vectors_of<DType::Int16>(
      source.dtype(), tile.channels, [&](int64_t c, int64_t n) STEPGRAD_INLINE {
        int64_t at = from.first + c;
        uint8_t* to = static_cast<uint8_t*>(results.data) + tile.out + c;
        for (int64_t pixel = 0; pixel < tile.pixels;) {
          const Estimate estimate = estimates[(tile.channel + c) / kLanes];
          V not_finite = zero();  // It has the bits of a NaN if so.
          const auto front = [&](int64_t i) STEPGRAD_INLINE {
            const V x = source(i, n);
            if (source.dtype() != DType::Int16) not_finite = hn::Or(not_finite, x * zero());
            return estimate(x);
          };
          const auto next = [&]() STEPGRAD_INLINE {
            V t = front(at);
            if constexpr (kPool)
              t = hn::Max(hn::Max(t, front(at + stride)),
                          hn::Max(front(at + down), front(at + down + stride)));
            fetch(to, tile.ahead);
            at += (kPool ? 2 : 1) * stride;
            ++pixel;
            return estimate.store_code(t, std::exchange(to, to + tile.stride), n);
          };
          const int64_t start = pixel;
          int64_t first = pixel;
          bool sure = true;
          while (sure && pixel < tile.pixels) {
            first = pixel;
            W least = next();
            if (first + kFew <= tile.pixels) {
              HWY_UNROLL(4)
              for (int64_t i = 1; i < kFew; ++i) least = hn::Min(least, next());
            }
            sure = Estimate::is_sure(least);
          }
          const bool finite = hn::AllFalse(Floats(), hn::IsNaN(not_finite));
          if (!sure || !finite)
            numbers &=
                forward_few<kPool>(chain, from, tile, finite ? first : start, pixel, c, results);
        }
      });
  return numbers;
}

bool copy_tile(const Chain& /*chain*/, const Source& from, const Tile tile,
               const Results& results) {
  const Reader source(from.elements, tile.ahead);
  const Writer out(results, tile.ahead);
  const int64_t first = from.first;
  const int64_t stride = from.stride;
  for_vectors_of<DType::Int16>(
      out.dtype(), tile.channels, [&](int64_t c, int64_t n) STEPGRAD_INLINE {
        for (int64_t pixel = 0; pixel < tile.pixels; ++pixel)
          out(source(first + pixel * stride + c, n), tile.out + pixel * tile.stride + c, n);
      });
  return true;
}

template <Stage kMiddle>
auto forward_with(const Epilogue& stages) {
  return stages.lattice ? forward_tile<kMiddle, true> : forward_tile<kMiddle, false>;
}

auto forward_for(const Chain& chain, const std::byte* estimates) {
  const Epilogue& stages = chain.stages;
  if (estimates) return stages.pool ? estimate_tile<true> : estimate_tile<false>;
  if (stages.pool) return forward_with<Stage::Pool>(stages);
  if (stages.function) return forward_with<Stage::Function>(stages);
  const bool copies = chain.only_scales() && stages.scale.empty() && stages.shift.empty();
  return copies ? copy_tile : forward_with<Stage::Clamp>(stages);
}

bool forward_tiles(const Chain& chain, const Tiles& tiles, int64_t begin, int64_t end,
                   const std::byte* estimates, const Results& out) {
  const auto kernel = forward_for(chain, estimates);
  bool numbers = true;
  for (int64_t i = begin; i < end; ++i) {
    const Tile tile = tiles[i];
    numbers &= kernel(chain, {chain.source, tile.in, tile.stride, estimates}, tile, out);
  }
  return numbers;
}

bool forward_panel(const Chain& chain, const Panel& panel, const std::byte* estimates,
                   const Results& out) {
  const auto kernel = forward_for(chain, estimates);
  const int64_t each = chain.stages.pool ? 2 * chain.width : panel.pixels;
  const int64_t window = chain.stages.pool ? 4 : 1;
  bool numbers = true;
  for (int64_t first = 0; first < panel.pixels; first += each) {
    const int64_t at = (panel.pixel + first) * chain.channels;
    const Tile tile{.in = at + panel.channel,
                    .out = at / window + panel.channel,
                    .pixels = each / window,
                    .channels = panel.channels,
                    .stride = chain.channels,
                    .ahead = panel.pixels * chain.channels,
                    .channel = panel.channel};
    numbers &=
        kernel(chain, {panel.sums, first * panel.stride, panel.stride, estimates}, tile, out);
  }
  return numbers;
}

}  // namespace
}  // namespace stepgrad::detail::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace stepgrad::detail::kernels {

HWY_EXPORT(make_estimates);
HWY_EXPORT(forward_tiles);
HWY_EXPORT(forward_panel);

namespace {

// 0 if the chain has stages that an estimate cannot cover.
int64_t room_for_estimates(const Chain& chain, int64_t channels) {
  if (!chain.stages.lattice || chain.stages.function || chain.residual.data) return 0;
  return round_up(channels, kGroup) * kEstimateBytes;
}

}  // namespace

Chain Chain::over(const Epilogue& stages, const Shape& shape, const Order& order,
                  const Numbers& source, const Numbers& residual) {
  const int64_t channels = order.empty() ? 1 : std::max<int64_t>(shape[order.back()], 1);
  return {stages, numel(shape) / channels, channels, stages.pool ? shape[3] : 0, source, residual};
}

bool try_chain_forward(const Chain& chain, const Results& out) {
  Tiles tiles(chain);
  tiles.share_among(threads_for(chain.pixels * chain.channels));
  const int64_t room = room_for_estimates(chain, tiles.channels());
  const Scratch<std::byte> memory(room);
  std::byte* estimates = room > 0 ? memory.data() : nullptr;
  if (estimates) HWY_DYNAMIC_DISPATCH(make_estimates)(chain.stages, tiles.channels(), estimates);
  std::atomic<bool> numbers = true;
  parallel_for(tiles.count(), tiles.cost(), [&](int64_t begin, int64_t end) {
    if (!HWY_DYNAMIC_DISPATCH(forward_tiles)(chain, tiles, begin, end, estimates, out))
      numbers = false;
  });
  return numbers;
}

void chain_forward(const Chain& chain, const Results& out) {
  if (!try_chain_forward(chain, out)) refuse_nan();
}

void convert(int64_t count, const Numbers& from, const Results& to, const Numbers& added) {
  chain_forward({Epilogue(), count, 1, 0, from, added}, to);
}

Finisher::Finisher(const Chain& chain, const Results& out) : chain_(chain), out_(out) {
  if (const int64_t room = room_for_estimates(chain, chain.channels); room > 0) {
    estimates_ = allocate(room);
    HWY_DYNAMIC_DISPATCH(make_estimates)(chain.stages, chain.channels, estimates_.get());
  }
}

void Finisher::finish(const Panel& panel) {
  if (!HWY_DYNAMIC_DISPATCH(forward_panel)(chain_, panel, estimates_.get(), out_)) numbers_ = false;
}

Shortcut Finisher::shortcut(const Panel& panel) const {
  if (chain_.stages.pool || panel.channels % kGroup != 0) return {};
  const int64_t first = panel.pixel * chain_.channels + panel.channel;
  if (out_.dtype == DType::Int16)
    return {.sums = static_cast<uint16_t*>(out_.data) + first, .stride = chain_.channels};
  if (!estimates_) return {};
  return {.codes = static_cast<uint8_t*>(out_.data) + first,
          .estimates = estimates_.get() + panel.channel * kEstimateBytes,
          .stride = chain_.channels};
}

void Finisher::finish(const Panel& panel, uint64_t doubts, int64_t each) {
  if (shortcut(panel).stride == 0) return finish(panel);
  for (; doubts != 0; doubts &= doubts - 1) {
    const int64_t first = std::countr_zero(doubts);
    const Panel few{panel.sums + first * panel.stride,    panel.stride,  panel.pixel + first,
                    std::min(each, panel.pixels - first), panel.channel, panel.channels};
    if (!HWY_DYNAMIC_DISPATCH(forward_panel)(chain_, few, nullptr, out_)) numbers_ = false;
  }
}

void Finisher::check() const {
  if (!numbers_) refuse_nan();
}

}  // namespace stepgrad::detail::kernels
#endif
