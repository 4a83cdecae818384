#include "kernels/integer/dots.hpp"

#include <algorithm>
#include <cstring>

#include "kernels/vnni.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/integer/dots.cpp"
#include <hwy/foreach_target.h>

#include "kernels/estimate-inl.hpp"
#include "kernels/integer/lanes-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace stepgrad::detail::kernels::HWY_NAMESPACE {
namespace {

// kRows rows from `first` against kVectors vectors of columns from `column`, all in registers.
template <Product kProduct, int kRows, int kVectors>
HWY_INLINE void sum_tile(const Dots& dots, int64_t span, int64_t first, int64_t column,
                         W (&sums)[kRows * kVectors]) {
  constexpr int kSums = kRows * kVectors;
  const std::byte* windows[kRows];
  unrolled<kRows>([&](int i)
                      STEPGRAD_INLINE { windows[i] = dots.inputs + dots.corners[first + i]; });
  const int64_t group_bytes = dots.columns.group_bytes;
  const std::byte* weights = dots.columns.from(column / kGroup).weights + column % kGroup * kLane;
  // While one block is summed, the next comes from the last-level cache, a group for each tile.
  const int64_t ahead = (dots.groups + std::min(first / kRows, dots.groups - 1)) * group_bytes;
  const int64_t* offset = dots.offsets;
  const auto next_lane = [&](const auto& take) STEPGRAD_INLINE {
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
      unrolled<kVectors>([&](int j)
                             STEPGRAD_INLINE { take(inputs, factors[j], sums[i * kVectors + j]); });
    });
    if constexpr (kVectors == 4 && kRows > 1) fetch(weights, ahead);
    weights += kGroup * kLane;
    ++offset;
  };
  const auto add = [](W x, W w, W& sum) STEPGRAD_INLINE { add_products<kProduct>(x, w, sum); };
  const auto start = [&](int i) STEPGRAD_INLINE {
    return hn::LoadU(Words(), dots.start + column + i % kVectors * kLanes);
  };
  const int64_t* const last = offset + dots.lanes;
  if constexpr (kProduct != Product::ShortSums) {
    unrolled<kSums>([&](int i) STEPGRAD_INLINE { sums[i] = start(i); });
    do next_lane(add);
    while (offset < last);
  } else {
    const auto sum_span = [&](const int64_t* end) STEPGRAD_INLINE {
      next_lane([](W x, W w, W& sum) STEPGRAD_INLINE { sum = products<kProduct>(x, w); });
      while (offset < end) next_lane(add);
      unrolled<kSums>([&](int i) STEPGRAD_INLINE { sums[i] = widened(sums[i]); });
    };
    if (dots.lanes <= span) {
      sum_span(last);
      return unrolled<kSums>([&](int i) STEPGRAD_INLINE { sums[i] = sums[i] + start(i); });
    }
    // The registers are full, so the totals stay in memory.
    HWY_ALIGN uint32_t memory[kSums * kLanes];
    uint32_t* totals = memory;
    advance(totals, 0);
    unrolled<kSums>([&](int i)
                        STEPGRAD_INLINE { hn::Store(start(i), Words(), totals + i * kLanes); });
    for (int64_t left = dots.lanes; left > 0; left -= span) {
      sum_span(offset + std::min(left, span));
      unrolled<kSums>([&](int i) STEPGRAD_INLINE {
        sums[i] = sums[i] + hn::Load(Words(), totals + i * kLanes);
        hn::Store(sums[i], Words(), totals + i * kLanes);
      });
      advance(totals, 0);
    }
  }
}

// With kCodes it has no branch, so that the CPU can finish one tile while it sums the next.
template <Product kProduct, int kRows, int kVectors, bool kCodes>
HWY_INLINE uint64_t finish_tile(const Dots& dots, int64_t span, int64_t first, int64_t column) {
  constexpr int kSums = kRows * kVectors;
  W totals[kSums];
  sum_tile<kProduct, kRows, kVectors>(dots, span, first, column, totals);

  const int64_t stride = (kLanes == kGroup ? kVectors : dots.groups) * kGroup;
  const int64_t step = dots.shortcut.stride;
  float* out = static_cast<float*>(dots.sums.data) + first * stride + column;
  const auto as_float = [&](int row, int j) STEPGRAD_INLINE {
    return hn::ConvertTo(Floats(), hn::BitCast(Ints(), totals[row * kVectors + j]));
  };
  const auto write = [&](auto* to, int64_t apart, const auto& store_one) STEPGRAD_INLINE {
    unrolled<kRows>([&](int row) STEPGRAD_INLINE {
      if (row > 0) advance(to, apart);
      unrolled<kVectors>([&](int j) STEPGRAD_INLINE { store_one(row, j, to + j * kLanes); });
    });
  };
  if (!kCodes && dots.shortcut.sums) {
    write(dots.shortcut.sums + first * step + column, step,
          [&](int row, int j, uint16_t* to) STEPGRAD_INLINE {
            if (j == 0) fetch(to, Dots::kPanel * step);
            store_shorts(totals[row * kVectors + j], to, kLanes);
          });
  } else if (!kCodes && dots.sums.dtype == DType::Int32) {
    write(reinterpret_cast<uint32_t*>(out), stride,
          [&](int row, int j, uint32_t* to)
              STEPGRAD_INLINE { hn::StoreU(totals[row * kVectors + j], Words(), to); });
  } else {
    write(out, stride,
          [&](int row, int j, float* to) STEPGRAD_INLINE { store(as_float(row, j), to, kLanes); });
  }
  if constexpr (!kCodes) return 0;

  const auto* estimates = reinterpret_cast<const Estimate*>(dots.shortcut.estimates);
  constexpr int kChecks = ceil_div(kRows, Dots::kDoubtedRows);
  W least[kChecks];
  unrolled<kChecks>([&](int i) STEPGRAD_INLINE { least[i] = hn::Set(Words(), UINT32_MAX); });
  unrolled<kVectors>([&](int j) STEPGRAD_INLINE {
    const Estimate estimate = estimates[column / kLanes + j];
    uint8_t* to = dots.shortcut.codes + first * step + column + j * kLanes;
    unrolled<kRows>([&](int row) STEPGRAD_INLINE {
      if (row > 0) advance(to, step);
      if (j == 0) fetch(to, Dots::kPanel * step);
      const W sure = estimate.store_code(estimate(as_float(row, j)), to, kLanes);
      least[row / Dots::kDoubtedRows] = hn::Min(least[row / Dots::kDoubtedRows], sure);
    });
  });
  uint64_t doubts = 0;
  unrolled<kChecks>([&](int i) STEPGRAD_INLINE {
    doubts |= uint64_t{!Estimate::is_sure(least[i])} << (i * Dots::kDoubtedRows);
  });
  return doubts << first;
}

template <Product kProduct, int kRows, int kVectors, bool kCodes>
HWY_NOINLINE uint64_t sum_tiles_as(const Dots& dots, int64_t span) {
  uint64_t doubts = 0;
  const int64_t tiled = tiled_rows(dots.rows, kRows);
  // A whole block's vectors are one tile wide.
  const int64_t columns = kLanes == kGroup ? 1 : dots.groups * kGroup;
  for (int64_t column = 0; column < columns; column += kVectors * kLanes) {
    for (int64_t first = 0; first < tiled; first += kRows)
      doubts |= finish_tile<kProduct, kRows, kVectors, kCodes>(
          dots, span, std::min(first, tiled - kRows), column);
    for (int64_t row = tiled; row < dots.rows; ++row)
      doubts |= finish_tile<kProduct, 1, kVectors, kCodes>(dots, span, row, column);
  }
  return doubts;
}

template <Product kProduct, int kRows, int kVectors>
uint64_t sum_tiles(const Dots& dots, int64_t span) {
  return dots.shortcut.codes ? sum_tiles_as<kProduct, kRows, kVectors, true>(dots, span)
                             : sum_tiles_as<kProduct, kRows, kVectors, false>(dots, span);
}

template <Product kProduct>
uint64_t sum_as(const Dots& dots, int64_t span) {
  if constexpr (kLanes < kGroup) {
    // Pairs need a register for their ones.
    constexpr int kRows = kHasByteProducts && kProduct != Product::Pairs ? 6 : 4;
    return sum_tiles<kProduct, kRows, 2>(dots, span);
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
  std::memset(dots.sums.data, 0, dots.rows * dots.groups * kGroup * kLane);
  return 0;
}

void sum_constant(uint8_t code, int64_t lanes, const Columns& columns, int64_t groups,
                  const Arithmetic& arithmetic, const Results& sums) {
  const uint32_t lane = code * (arithmetic.words ? 0x00010001U : 0x01010101U);
  const Shape zeros(lanes + 1);
  sum_dots({reinterpret_cast<const std::byte*>(&lane), zeros.data(), 1, zeros.data(),
            code == 0 ? 0 : lanes, columns, groups, sums},
           arithmetic);
}

}  // namespace stepgrad::detail::kernels
#endif
