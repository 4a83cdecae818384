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

#ifndef STEPGRAD_INLINE
// A lambda that must melt into its caller, so that its vectors stay in registers.
#define STEPGRAD_INLINE __attribute__((always_inline)) HWY_ATTR
#endif

HWY_BEFORE_NAMESPACE();
namespace stepgrad::detail::kernels::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;
using Floats = hn::ScalableTag<float>;
using Ints = hn::RebindToSigned<Floats>;
using Bytes = hn::Rebind<uint8_t, Floats>;
using V = hn::Vec<Floats>;
using M = hn::Mask<Floats>;
constexpr int64_t kLanes = hn::MaxLanes(Floats());

HWY_INLINE V splat(float value) { return hn::Set(Floats(), value); }
HWY_INLINE V zero() { return hn::Zero(Floats()); }
HWY_INLINE M first_lanes(int64_t n) { return hn::FirstN(Floats(), n); }
HWY_INLINE float sum_of(V v) { return hn::GetLane(hn::SumOfLanes(Floats(), v)); }

/// The first n lanes from memory, and zeros.
template <class D>
HWY_INLINE hn::Vec<D> load_lanes(D d, const hn::TFromD<D>* from, int64_t n) {
  if (n == kLanes) return hn::LoadU(d, from);
#if HWY_MEM_OPS_MIGHT_FAULT || HWY_IS_ASAN
  hn::TFromD<D> lanes[kLanes] = {};
  std::memcpy(lanes, from, n * sizeof(*from));
  return hn::LoadU(d, lanes);
#else
  return hn::MaskedLoad(hn::FirstN(d, n), d, from);
#endif
}

template <class D>
HWY_INLINE void store_lanes(D d, hn::Vec<D> v, hn::TFromD<D>* to, int64_t n) {
  if (n == kLanes) return hn::StoreU(v, d, to);
#if HWY_MEM_OPS_MIGHT_FAULT || HWY_IS_ASAN
  hn::TFromD<D> lanes[kLanes];
  hn::StoreU(v, d, lanes);
  std::memcpy(to, lanes, n * sizeof(*to));
#else
  hn::BlendedStore(v, hn::FirstN(d, n), d, to);
#endif
}

HWY_INLINE V load(const float* from, int64_t n) { return load_lanes(Floats(), from, n); }
HWY_INLINE void store(V v, float* to, int64_t n) { store_lanes(Floats(), v, to, n); }
HWY_INLINE void accumulate(V v, float* to, int64_t n) { store(load(to, n) + v, to, n); }

/// Fetches what lies 8 KB on. The hardware does not foresee a walk down a tile's columns.
HWY_INLINE void fetch_ahead(const float* at) { __builtin_prefetch(at + 2048, 0, 2); }

/// Bytes as floats: uint8 with a `sign_bit` of 0, int8 with 128.
HWY_INLINE V load_bytes(const uint8_t* from, int64_t n, int sign_bit = 0) {
  const auto sign = hn::Set(Ints(), sign_bit);
  const auto wide = hn::PromoteTo(Ints(), load_lanes(Bytes(), from, n));
  return hn::ConvertTo(Floats(), hn::Xor(wide, sign) - sign);
}

/// The lowest 8 bits of each lane.
HWY_INLINE void store_low_bytes(V v, uint8_t* to, int64_t n) {
  const auto bits = hn::BitCast(hn::RebindToUnsigned<Floats>(), v);
  store_lanes(Bytes(), hn::TruncateTo(Bytes(), bits), to, n);
}

/// Calls body(i, n) over [0, count): whole vectors, then the rest. One body serves both, so the
/// tail cannot round differently.
template <class F>
HWY_INLINE void for_vectors(int64_t count, const F& body) {
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) body(i, kLanes);
  if (i < count) body(i, count - i);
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
