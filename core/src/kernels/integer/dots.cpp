#include "kernels/integer/dots.hpp"

#include <array>

#include "kernels/onednn.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/integer/dots.cpp"
#include <hwy/foreach_target.h>

#include "kernels/estimate-inl.hpp"
#include "kernels/integer/lanes-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace stepgrad::detail::kernels::HWY_NAMESPACE {
namespace {

// kRows rows from `first` against kVectors vectors of columns from `column`, all in registers. It
// has no branch but its loop, so that the CPU can finish one tile while it sums the next.
template <Product kProduct, int kRows, int kVectors, bool kShortcut>
HWY_INLINE uint64_t sum_tile(const Dots& dots, int64_t span, int64_t first, int64_t column) {
  constexpr int kSums = kRows * kVectors;
  const std::byte* windows[kRows];
  unrolled<kRows>([&](int i)
                      STEPGRAD_INLINE { windows[i] = dots.inputs + dots.corners[first + i]; });
  const int64_t group_bytes = dots.columns.group_bytes;
  const std::byte* weights = dots.columns.from(column / kGroup).weights + column % kGroup * kLane;
  // While one block is summed, the next comes from the last-level cache, a group for each tile.
  const int64_t ahead = (dots.groups + std::min(first / kRows, dots.groups - 1)) * group_bytes;
  const int64_t* offset = dots.offsets;
  const auto add_lanes = [&](W(&sums)[kSums], const int64_t* end) STEPGRAD_INLINE {
    do {
      W factors[kVectors];
      unrolled<kVectors>([&](int j) STEPGRAD_INLINE {
        const std::byte* at =
            weights + j * kLanes / kGroup * group_bytes + j * kLanes % kGroup * kLane;
        factors[j] = hn::LoadU(Words(), reinterpret_cast<const uint32_t*>(at));
      });
      unrolled<kRows>([&](int i) STEPGRAD_INLINE {
        uint32_t lane = 0;
        std::memcpy(&lane, windows[i] + *offset, kLane);
        const W inputs = hn::Set(Words(), lane);
        unrolled<kVectors>([&](int j) STEPGRAD_INLINE {
          add_products<kProduct>(inputs, factors[j], sums[i * kVectors + j]);
        });
      });
      if constexpr (kVectors == 4 && kRows > 1) fetch(weights, ahead);
      weights += kGroup * kLane;
    } while (++offset < end);
  };
  W totals[kSums];
  unrolled<kSums>([&](int i) STEPGRAD_INLINE {
    totals[i] = hn::LoadU(Words(), dots.start + column + i % kVectors * kLanes);
  });
  const int64_t* const last = offset + dots.lanes;
  if constexpr (kProduct == Product::ShortSums) {
    do {
      W halves[kSums];
      unrolled<kSums>([&](int i) STEPGRAD_INLINE { halves[i] = hn::Zero(Words()); });
      add_lanes(halves, last - offset > span ? offset + span : last);
      unrolled<kSums>([&](int i) STEPGRAD_INLINE { add_halves(halves[i], totals[i]); });
    } while (offset < last);
  } else {
    add_lanes(totals, last);
  }

  const int64_t stride = (kLanes == kGroup ? kVectors : dots.groups) * kGroup;
  float* out = dots.sums + first * stride + column;
  const auto write = [&](int row, int j) STEPGRAD_INLINE {
    const V sum = hn::ConvertTo(Floats(), hn::BitCast(Ints(), totals[row * kVectors + j]));
    store(sum, out + row * stride + j * kLanes, kLanes);
    return sum;
  };
  if constexpr (kShortcut) {
    const auto* estimates = reinterpret_cast<const Estimate*>(dots.shortcut.estimates);
    const int64_t step = dots.shortcut.stride;
    constexpr int kChecks = ceil_div(kRows, Dots::kDoubtedRows);
    W least[kChecks];
    unrolled<kChecks>([&](int i) STEPGRAD_INLINE { least[i] = hn::Set(Words(), UINT32_MAX); });
    unrolled<kVectors>([&](int j) STEPGRAD_INLINE {
      const Estimate estimate = estimates[column / kLanes + j];
      uint8_t* to = dots.shortcut.codes + first * step + column + j * kLanes;
      unrolled<kRows>([&](int row) STEPGRAD_INLINE {
        if (row > 0) advance(to, step);
        if (j == 0) fetch(to, Dots::kPanel * step);
        const W sure = estimate.store_code(estimate(write(row, j)), to, kLanes);
        least[row / Dots::kDoubtedRows] = hn::Min(least[row / Dots::kDoubtedRows], sure);
      });
    });
    uint64_t doubts = 0;
    unrolled<kChecks>([&](int i) STEPGRAD_INLINE {
      doubts |= uint64_t{!Estimate::is_sure(least[i])} << (i * Dots::kDoubtedRows);
    });
    return doubts << first;
  } else {
    unrolled<kSums>([&](int i) STEPGRAD_INLINE { write(i / kVectors, i % kVectors); });
    return 0;
  }
}

// A last tile that is not full overlaps the one before, unless a single row is left.
template <Product kProduct, int kRows, int kVectors, bool kShortcut>
HWY_NOINLINE uint64_t sum_tiles_as(const Dots& dots, int64_t span) {
  uint64_t doubts = 0;
  const int64_t singles = dots.rows < kRows ? dots.rows : int64_t{dots.rows % kRows == 1};
  const int64_t tiled = dots.rows - singles;
  // A whole block's vectors are one tile wide.
  const int64_t columns = kLanes == kGroup ? 1 : dots.groups * kGroup;
  for (int64_t column = 0; column < columns; column += kVectors * kLanes) {
    for (int64_t first = 0; first < tiled; first += kRows)
      doubts |= sum_tile<kProduct, kRows, kVectors, kShortcut>(
          dots, span, std::min(first, tiled - kRows), column);
    for (int64_t row = tiled; row < dots.rows; ++row)
      doubts |= sum_tile<kProduct, 1, kVectors, kShortcut>(dots, span, row, column);
  }
  return doubts;
}

template <Product kProduct, int kRows, int kVectors>
uint64_t sum_tiles(const Dots& dots, int64_t span) {
  return dots.shortcut.estimates ? sum_tiles_as<kProduct, kRows, kVectors, true>(dots, span)
                                 : sum_tiles_as<kProduct, kRows, kVectors, false>(dots, span);
}

template <Product kProduct>
uint64_t sum_as(const Dots& dots, int64_t span) {
  if constexpr (kLanes < kGroup) {
    return sum_tiles < kProduct, kProduct == Product::Bytes && kHasByteProducts ? 6 : 4,
           2 > (dots, span);
  } else {
    if (dots.groups == 4) return sum_tiles<kProduct, 6, 4>(dots, span);
    if (dots.groups == 3) return sum_tiles<kProduct, 8, 3>(dots, span);
    return (dots.groups == 2 ? sum_tiles<kProduct, 8, 2> : sum_tiles<kProduct, 8, 1>)(dots, span);
  }
}

bool any_bytes() { return !kHasByteProducts || onednn::has_vnni(kLanes * 32); }
bool fast_bytes() { return kHasByteProducts; }

uint64_t sum_block(const Dots& dots, const Arithmetic& arithmetic) {
  const int64_t span = arithmetic.lanes_in_16_bits;
  if (arithmetic.words) return sum_as<Product::Words>(dots, span);
  if constexpr (kHasByteProducts) {
    if (!any_bytes())
      return (arithmetic.is_fastest() ? sum_as<Product::ShortSums> : sum_as<Product::Pairs>)(dots,
                                                                                             span);
  }
  return sum_as<Product::Bytes>(dots, span);
}

}  // namespace
}  // namespace stepgrad::detail::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace stepgrad::detail::kernels {

HWY_EXPORT(any_bytes);
HWY_EXPORT(fast_bytes);
HWY_EXPORT(sum_block);

bool multiplies_any_bytes() { return HWY_DYNAMIC_DISPATCH(any_bytes)(); }
bool multiplies_bytes_fast() { return HWY_DYNAMIC_DISPATCH(fast_bytes)(); }

uint64_t sum_dots(const Dots& dots, const Arithmetic& arithmetic) {
  if (dots.lanes > 0) return HWY_DYNAMIC_DISPATCH(sum_block)(dots, arithmetic);
  std::fill_n(dots.sums, dots.rows * dots.groups * kGroup, 0.0F);
  return 0;
}

void sum_constant(uint8_t code, int64_t lanes, const Columns& columns, int64_t groups,
                  const Arithmetic& arithmetic, float* sums) {
  const std::array<uint8_t, kLane> lane = {code, code, code, code};
  const Shape zeros(lanes + 1);
  sum_dots({reinterpret_cast<const std::byte*>(lane.data()), zeros.data(), 1, zeros.data(),
            code == 0 ? 0 : lanes, columns, groups, sums},
           arithmetic);
}

}  // namespace stepgrad::detail::kernels
#endif
