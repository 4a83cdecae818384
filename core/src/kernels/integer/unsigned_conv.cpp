#include "kernels/integer/unsigned_conv.hpp"

#include <algorithm>
#include <cstring>

#include "core/kernels/layout.hpp"

#ifndef STEPGRAD_UNSIGNED_CONV_ONCE
#define STEPGRAD_UNSIGNED_CONV_ONCE
namespace stepgrad::detail::kernels {

struct Staging {
  const std::byte* codes;
  int64_t channels;
  uint8_t lift;
  uint8_t zero;
};

struct RowSums {
  int positive = 0;
  int negative = 0;
  int largest = 0;
};

}  // namespace stepgrad::detail::kernels
#endif

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/integer/unsigned_conv.cpp"
#include <hwy/foreach_target.h>

#include "kernels/simd-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace stepgrad::detail::kernels::HWY_NAMESPACE {
namespace {

template <class T>
RowSums sums_of(const T* row, int64_t depth) {
  auto totals = hn::Zero(Ints());
  auto magnitudes = totals;
  auto largest = totals;
  for_vectors(depth, [&](int64_t i, int64_t n) STEPGRAD_INLINE {
    const auto levels = hn::PromoteTo(Ints(), load_lanes(hn::Rebind<T, Ints>(), row + i, n));
    totals = totals + levels;
    magnitudes = magnitudes + hn::Abs(levels);
    largest = hn::Max(largest, hn::Abs(levels));
  });
  const int64_t total = hn::GetLane(hn::SumOfLanes(Ints(), totals));
  const int64_t magnitude = hn::GetLane(hn::SumOfLanes(Ints(), magnitudes));
  return {static_cast<int>((magnitude + total) / 2), static_cast<int>((magnitude - total) / 2),
          hn::GetLane(hn::MaxOfLanes(Ints(), largest))};
}

RowSums measure_row(const Numbers& levels, int64_t depth) {
  return levels.dtype == DType::Int8 ? sums_of(static_cast<const int8_t*>(levels.data), depth)
                                     : sums_of(static_cast<const int16_t*>(levels.data), depth);
}

template <class T>
void stage_as(const Staging job, const Pieces& pieces, T* out) {
  for (const Piece piece : pieces) {
    T* lifted = out + piece.to * job.channels;
    const int64_t size = piece.count * job.channels;
    if (piece.from == Piece::kBlank) {
      std::fill_n(lifted, size, T{job.zero});
      continue;
    }
    const auto* given = reinterpret_cast<const uint8_t*>(job.codes) + piece.from * job.channels;
    if (sizeof(T) == 1 && job.lift == 0) {
      std::memcpy(lifted, given, size);
      continue;
    }
#pragma omp simd
    for (int64_t i = 0; i < size; ++i) lifted[i] = static_cast<uint8_t>(given[i] + job.lift);
  }
}

void stage_codes(const Staging& job, const Pieces& pieces, bool words, std::byte* out) {
  if (words) return stage_as(job, pieces, reinterpret_cast<int16_t*>(out));
  stage_as(job, pieces, reinterpret_cast<uint8_t*>(out));
}

}  // namespace
}  // namespace stepgrad::detail::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace stepgrad::detail::kernels {

HWY_EXPORT(measure_row);
HWY_EXPORT(stage_codes);

UnsignedConv::UnsignedConv(const IntegerConvSpec& spec, const Tensor& levels)
    : IntegerConv(spec),
      lift_(spec.lift()),
      zero_(spec.lifted_zero()),
      top_(spec.lifted_top()),
      corrections_(round_up(spec.geometry.out_channels, kGroup)) {
  const int64_t channels = levels.size(0);
  const int64_t depth = levels.numel() / channels;
  const Tensor by_rows = has_order(levels, innermost(1, 4)) ? levels : to_row_major(levels);
  const Numbers weights(bytes(by_rows), levels.dtype());
  std::vector<RowSums> rows(channels);
  parallel_for(channels, depth / 2 + 64, [&](int64_t begin, int64_t end) {
    for (int64_t c = begin; c < end; ++c)
      rows[c] = HWY_DYNAMIC_DISPATCH(measure_row)(weights.from(c * depth), depth);
  });
  for (int64_t c = 0; c < channels; ++c) {
    const RowSums& row = rows[c];
    bounds_.level = std::max(bounds_.level, row.largest);
    bounds_.sum_of_one_sign = std::max({bounds_.sum_of_one_sign, row.positive, row.negative});
    bounds_.sum = std::max(bounds_.sum, row.positive + row.negative);
    corrections_[c] = zero_ * static_cast<uint32_t>(row.negative - row.positive);
  }
}

// The input's levels lie from -zero to top - zero. Weights of one sign meet one end, and the others
// the other.
DType UnsignedConv::sums_dtype() const {
  const int64_t near = std::min<int>(zero_, top_ - zero_);
  const int64_t largest = near * bounds_.sum + (top_ - 2 * near) * bounds_.sum_of_one_sign;
  return largest <= INT16_MAX ? DType::Int16 : DType::Float32;
}

void UnsignedConv::stage(const std::byte* codes, const Pieces& pieces, bool words,
                         std::byte* out) const {
  HWY_DYNAMIC_DISPATCH(stage_codes)
  ({codes, spec_.geometry.in_channels, lift_, zero_}, pieces, words, out);
}

}  // namespace stepgrad::detail::kernels
#endif
