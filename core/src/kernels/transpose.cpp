#include "kernels/transpose.hpp"

#include <algorithm>

#include <stepgrad/core/pair.hpp>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/transpose.cpp"
#include <hwy/foreach_target.h>

#include "kernels/simd-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace stepgrad::detail::kernels::HWY_NAMESPACE {
namespace {

void transpose_runs(const uint32_t* from, const Runs2d runs, uint32_t* to) {
  Pair done = 0;
#if HWY_TARGET != HWY_SCALAR
  const hn::Full128<uint32_t> four;
  const hn::Full128<uint64_t> two;
  done = {runs.count / 4 * 4, runs.length / 4 * 4};
  const auto square = [&](int64_t run, int64_t i) STEPGRAD_INLINE {
    const auto row = [&](int r) STEPGRAD_INLINE {
      return hn::LoadU(four, from + (run + r) * runs.from_stride + i);
    };
    const auto write = [&](int column, auto upper, auto lower) STEPGRAD_INLINE {
      const auto a = hn::BitCast(two, upper);
      const auto b = hn::BitCast(two, lower);
      uint32_t* out = to + (i + column) * runs.to_stride + run;
      hn::StoreU(hn::BitCast(four, hn::InterleaveLower(two, a, b)), four, out);
      hn::StoreU(hn::BitCast(four, hn::InterleaveUpper(two, a, b)), four, out + runs.to_stride);
    };
    write(0, hn::InterleaveLower(four, row(0), row(1)), hn::InterleaveLower(four, row(2), row(3)));
    write(2, hn::InterleaveUpper(four, row(0), row(1)), hn::InterleaveUpper(four, row(2), row(3)));
  };
  constexpr int64_t kLine = 16;  // It writes a cache line of each column at a time.
  for (int64_t first = 0; first < done.h; first += kLine) {
    for (int64_t i = 0; i < done.w; i += 4) {
      for (int64_t run = first; run < std::min(first + kLine, done.h); run += 4) square(run, i);
    }
  }
#endif
  for (int64_t run = done.w == runs.length ? done.h : 0; run < runs.count; ++run) {
    for (int64_t i = run < done.h ? done.w : 0; i < runs.length; ++i)
      std::memcpy(to + i * runs.to_stride + run, from + run * runs.from_stride + i, sizeof(*to));
  }
}

void interleave_planes(const uint8_t* from, int64_t stride, int64_t pixels, uint8_t* to) {
  with_widest<uint8_t>(pixels, [&](auto d) STEPGRAD_INLINE {
    const int64_t lanes = hn::Lanes(d);
    for (int64_t next = 0; next < pixels; next += lanes) {
      const int64_t i = std::min(next, pixels - lanes);
      hn::StoreInterleaved3(hn::LoadU(d, from + i), hn::LoadU(d, from + stride + i),
                            hn::LoadU(d, from + 2 * stride + i), d, to + 3 * i);
    }
  });
}

}  // namespace
}  // namespace stepgrad::detail::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace stepgrad::detail::kernels {

HWY_EXPORT(transpose_runs);
HWY_EXPORT(interleave_planes);

void transpose(const void* from, const Runs2d& runs, void* to) {
  HWY_DYNAMIC_DISPATCH(transpose_runs)
  (static_cast<const uint32_t*>(from), runs, static_cast<uint32_t*>(to));
}

void interleave_three(const std::byte* from, int64_t stride, int64_t pixels, std::byte* to) {
  HWY_DYNAMIC_DISPATCH(interleave_planes)
  (reinterpret_cast<const uint8_t*>(from), stride, pixels, reinterpret_cast<uint8_t*>(to));
}

}  // namespace stepgrad::detail::kernels
#endif
