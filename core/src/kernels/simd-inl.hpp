// What every vector kernel shares. Highway compiles it once for each instruction set, hence the
// toggling guard.
#if defined(STEPGRAD_SIMD_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef STEPGRAD_SIMD_INL
#undef STEPGRAD_SIMD_INL
#else
#define STEPGRAD_SIMD_INL
#endif

#include <hwy/highway.h>

#include <cstdint>
#include <cstring>
#include <utility>

#include "kernels/partial-inl.hpp"

#ifndef STEPGRAD_INLINE
// A lambda that must melt into its caller, so that its vectors stay in registers.
#define STEPGRAD_INLINE __attribute__((always_inline)) HWY_ATTR
#endif

HWY_BEFORE_NAMESPACE();
namespace stepgrad::detail::kernels::HWY_NAMESPACE {

using Floats = hn::ScalableTag<float>;
using Ints = hn::RebindToSigned<Floats>;
using Words = hn::RebindToUnsigned<Floats>;
using Halves = hn::Rebind<uint16_t, Floats>;
using Bytes = hn::Rebind<uint8_t, Floats>;
using V = hn::Vec<Floats>;
using W = hn::Vec<Words>;
using M = hn::Mask<Floats>;
constexpr int64_t kLanes = hn::MaxLanes(Floats());

HWY_INLINE V splat(float value) { return hn::Set(Floats(), value); }
HWY_INLINE V zero() { return hn::Zero(Floats()); }
HWY_INLINE M first_lanes(int64_t n) { return hn::FirstN(Floats(), n); }
HWY_INLINE float sum_of(V v) { return hn::GetLane(hn::SumOfLanes(Floats(), v)); }

HWY_INLINE V load(const float* from, int64_t n) { return load_lanes(Floats(), from, n); }
HWY_INLINE void store(V v, float* to, int64_t n) { store_lanes(Floats(), v, to, n); }
HWY_INLINE void accumulate(V v, float* to, int64_t n) { store(load(to, n) + v, to, n); }

/// Asks the cache for what lies `ahead` elements on, which need not exist.
template <class T>
HWY_INLINE void fetch(const T* at, int64_t ahead) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr): a pointer may not leave its array.
  __builtin_prefetch(reinterpret_cast<void*>(reinterpret_cast<uintptr_t>(at) + ahead * sizeof(T)),
                     0, 2);
}

/// Integers of 8 or 16 bits as floats.
template <class T>
HWY_INLINE V load_integers(const T* from, int64_t n) {
  const auto wide = hn::PromoteTo(Ints(), load_lanes(hn::Rebind<T, Floats>(), from, n));
  return hn::ConvertTo(Floats(), wide);
}

/// Whole numbers that fit, as integers. Highway's conversions spend four instructions on overflow.
HWY_INLINE hn::Vec<Ints> to_ints(V whole) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
  auto ints = hn::Zero(Ints()).raw;
  asm("vcvtps2dq %1, %0" : "=v"(ints) : "v"(whole.raw));
  return hn::Vec<Ints>{ints};
#else
  return hn::ConvertTo(Ints(), whole);
#endif
}

// NOLINTBEGIN(portability-simd-intrinsics): Highway 1.0 takes more shuffles for these.

/// The lowest 8 bits of each lane.
HWY_INLINE void store_low_bytes(V v, uint8_t* to, int64_t n) {
  const W lanes = hn::BitCast(Words(), v);
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
  if (n == kLanes) return _mm512_mask_cvtepi32_storeu_epi8(to, 0xFFFF, lanes.raw);
#elif HWY_ARCH_X86 && HWY_TARGET == HWY_AVX2
  if (n == kLanes) {
    const __m256i packed = _mm256_shuffle_epi8(lanes.raw, _mm256_set1_epi32(0x0C080400));
    return _mm_storeu_si64(to, _mm_unpacklo_epi32(_mm256_castsi256_si128(packed),
                                                  _mm256_extracti128_si256(packed, 1)));
  }
#endif
  store_lanes(Bytes(), hn::TruncateTo(Bytes(), lanes), to, n);
}

/// Lanes that fit int16.
HWY_INLINE void store_shorts(W lanes, uint16_t* to, int64_t n) {
#if HWY_ARCH_X86 && HWY_TARGET == HWY_AVX2
  const hn::Vec<Halves> shorts{
      _mm_packs_epi32(_mm256_castsi256_si128(lanes.raw), _mm256_extracti128_si256(lanes.raw, 1))};
#else
  const hn::Vec<Halves> shorts = hn::TruncateTo(Halves(), lanes);
#endif
  store_lanes(Halves(), shorts, to, n);
}

// NOLINTEND(portability-simd-intrinsics)

/// Calls body(i, n) over [0, count): whole vectors, then the rest. One body serves both, so the
/// tail cannot round differently.
template <class F>
HWY_INLINE void for_vectors(int64_t count, const F& body) {
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) body(i, kLanes);
  if (i < count) body(i, count - i);
}

template <int... kIndices, class F>
HWY_INLINE void unrolled(std::integer_sequence<int, kIndices...> /*all*/, const F& body) {
  (body(kIndices), ...);
}
/// Calls body(i) for i from 0 to kCount. An array of vectors that only such loops index stays in
/// registers, which GCC does not grant reliably behind a pragma.
template <int kCount, class F>
HWY_INLINE void unrolled(const F& body) {
  unrolled(std::make_integer_sequence<int, kCount>(), body);
}

/// Moves a pointer on, in unrolled code. It hides the sum from GCC, which would otherwise keep each
/// multiple of the step in a register or on the stack.
template <class T>
HWY_INLINE void advance(T*& at, int64_t step) {
  at += step;
  asm("" : "+r"(at));
}

/// Calls body(d) for the widest vectors that `count` elements fill. A loop's last vector can then
/// end where the elements do, and overlap the one before.
template <class T, class F>
HWY_INLINE void with_widest(int64_t count, const F& body) {
  if (count >= 64) return body(hn::CappedTag<T, 64>());
  if (count >= 32) return body(hn::CappedTag<T, 32>());
  if (count >= 16) return body(hn::CappedTag<T, 16>());
  if (count >= 4) return body(hn::CappedTag<T, 4>());
  body(hn::CappedTag<T, 1>());
}

// Highway leaves NaN's fate in Min and Max to the CPU; these pass it on.
HWY_INLINE M beats(V challenger, V best) {
  return hn::Or(challenger > best, hn::IsNaN(challenger));
}
HWY_INLINE V larger(V a, V b) { return hn::IfThenElse(beats(b, a), b, a); }
HWY_INLINE V smaller(V a, V b) { return hn::IfThenElse(hn::Or(b < a, hn::IsNaN(b)), b, a); }
// x86's own minimum and maximum give their second operand unless the first one wins.
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
HWY_INLINE V at_most(V v, V high) { return hn::Min(high, v); }
HWY_INLINE V at_least(V v, V low) { return hn::Max(low, v); }
#else
HWY_INLINE V at_most(V v, V high) { return hn::IfThenElse(high < v, high, v); }
HWY_INLINE V at_least(V v, V low) { return hn::IfThenElse(low > v, low, v); }
#endif
/// A clamp for where the sign of a zero does not matter.
HWY_INLINE V bounded(V v, V low, V high) { return at_least(at_most(v, high), low); }
/// A `low` of 0 also replaces -0, so that a ReLU gives the same bits before or behind a maximum.
HWY_INLINE V clamped(V v, V low, V high) { return hn::IfThenElse(v <= low, low, at_most(v, high)); }

}  // namespace stepgrad::detail::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
