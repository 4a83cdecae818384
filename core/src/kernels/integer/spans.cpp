// How many lanes may share sums of 16 bits. A sum is largest where the highest input meets all its
// weights of one sign, and 0 the others.
#include "kernels/integer/dots.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/integer/spans.cpp"
#include <hwy/foreach_target.h>

#include "kernels/integer/lanes-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace stepgrad::detail::kernels::HWY_NAMESPACE {
namespace {

// The most that one group's weights of one sign come to in a ShortSum of `span` lanes.
int heaviest_span([[maybe_unused]] const std::byte* group, [[maybe_unused]] int64_t lanes,
                  [[maybe_unused]] int64_t span) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
  const hn::Repartition<int8_t, Words> bytes;
  const hn::Repartition<int16_t, Words> shorts;
  const W ones = hn::Set(Words(), 0x01010101);
  auto heaviest = hn::Zero(shorts);
  for (int64_t first = 0; first < lanes; first += span) {
    for (int64_t column = 0; column < kGroup; column += kLanes) {
      W positive = hn::Zero(Words());
      W all = positive;
      for (int64_t lane = first; lane < std::min(first + span, lanes); ++lane) {
        const auto weights = hn::LoadU(
            bytes, reinterpret_cast<const int8_t*>(group) + (lane * kGroup + column) * kLane);
        add_products<Product::ShortSums>(ones, hn::BitCast(Words(), weights), all);
        add_products<Product::ShortSums>(
            ones, hn::BitCast(Words(), hn::Max(weights, hn::Zero(bytes))), positive);
      }
      const auto up = hn::BitCast(shorts, positive);
      heaviest = hn::Max(heaviest, hn::Max(up, up - hn::BitCast(shorts, all)));
    }
  }
  const W both = hn::BitCast(Words(), heaviest);
  const W larger_half = hn::Max(hn::ShiftRight<16>(both), hn::And(both, hn::Set(Words(), 0xFFFF)));
  return static_cast<int>(hn::GetLane(hn::MaxOfLanes(Words(), larger_half)));
#else
  return INT16_MAX;
#endif
}

}  // namespace
}  // namespace stepgrad::detail::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace stepgrad::detail::kernels {

HWY_EXPORT(heaviest_span);

Arithmetic arithmetic_for(int64_t largest_input, int64_t largest_weight, const Columns& columns,
                          int64_t lanes, int64_t groups) {
  constexpr int64_t kLongestSpan = 64;  // Longer ones gain nothing.
  Arithmetic arithmetic(largest_input, largest_weight);
  if (arithmetic.words || multiplies_any_bytes()) return arithmetic;
  const auto fits = [&](int64_t span) {
    for (int64_t group = 0; group < groups; ++group) {
      const int heaviest =
          HWY_DYNAMIC_DISPATCH(heaviest_span)(columns.from(group).weights, lanes, span);
      if (heaviest * largest_input > INT16_MAX) return false;
    }
    return true;
  };
  int64_t span = std::min(lanes, kLongestSpan);
  while (span > arithmetic.lanes_in_16_bits && !fits(span)) span = ceil_div(span, 2);
  arithmetic.lanes_in_16_bits = std::max(arithmetic.lanes_in_16_bits, span);
  return arithmetic;
}

}  // namespace stepgrad::detail::kernels
#endif
