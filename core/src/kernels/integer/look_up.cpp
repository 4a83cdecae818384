#include "core/kernels/look_up.hpp"

#include "core/parallel.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/integer/look_up.cpp"
#include <hwy/foreach_target.h>

#include "kernels/simd-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace stepgrad::detail::kernels::HWY_NAMESPACE {
namespace {

// A shuffle looks up among 16 entries, so a code's low half goes through each row of the table, and
// its high half picks one of the answers.
void look_up_run(const uint8_t* table, const uint8_t* codes, int64_t count, uint8_t* results) {
  int64_t i = 0;
#if HWY_TARGET != HWY_SCALAR
  const hn::ScalableTag<uint8_t> d;
  for (const int64_t lanes = hn::Lanes(d); i + lanes <= count; i += lanes) {
    const auto code = hn::LoadU(d, codes + i);
    const auto column = hn::And(code, hn::Set(d, 15));
    const auto has = [&](int bit) STEPGRAD_INLINE { return hn::TestBit(code, hn::Set(d, bit)); };
    const auto row = [&](int first) STEPGRAD_INLINE {
      return hn::TableLookupBytes(hn::LoadDup128(d, table + first), column);
    };
    const auto of_four = [&](int first) STEPGRAD_INLINE {
      return hn::IfThenElse(has(32), hn::IfThenElse(has(16), row(first + 48), row(first + 32)),
                            hn::IfThenElse(has(16), row(first + 16), row(first)));
    };
    hn::StoreU(hn::IfThenElse(has(128), hn::IfThenElse(has(64), of_four(192), of_four(128)),
                              hn::IfThenElse(has(64), of_four(64), of_four(0))),
               d, results + i);
  }
#endif
  for (; i < count; ++i) results[i] = table[codes[i]];
}

}  // namespace
}  // namespace stepgrad::detail::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace stepgrad::detail::kernels {

HWY_EXPORT(look_up_run);

void look_up(const std::array<uint8_t, 256>& table, const uint8_t* codes, int64_t count,
             uint8_t* results) {
  constexpr int64_t kPiece = 256;
  parallel_for(ceil_div(count, kPiece), kPiece / 2, [&](int64_t begin, int64_t end) {
    const int64_t first = begin * kPiece;
    HWY_DYNAMIC_DISPATCH(look_up_run)
    (table.data(), codes + first, std::min(count, end * kPiece) - first, results + first);
  });
}

}  // namespace stepgrad::detail::kernels
#endif
