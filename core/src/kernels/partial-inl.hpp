// Loads and stores of a vector's first lanes, which touch no memory beyond them.
#if defined(STEPGRAD_PARTIAL_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef STEPGRAD_PARTIAL_INL
#undef STEPGRAD_PARTIAL_INL
#else
#define STEPGRAD_PARTIAL_INL
#endif

#include <hwy/highway.h>

#include <cstddef>
#include <cstdint>
#include <cstring>

HWY_BEFORE_NAMESPACE();
namespace stepgrad::detail::kernels::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

#if HWY_ARCH_X86 && HWY_TARGET == HWY_AVX2
// AVX2 masks no bytes, and a vector that has just been copied together in memory is slow to read.
// So these go by pieces that may overlap.
// NOLINTBEGIN(portability-simd-intrinsics)

template <class T>
HWY_INLINE uint64_t read_as(const std::byte* from) {
  T piece = 0;
  std::memcpy(&piece, from, sizeof(T));
  return piece;
}

// Both take fewer than 16 bytes.
HWY_INLINE __m128i load_few(const std::byte* from, int64_t bytes) {
  uint64_t low = 0;
  uint64_t high = 0;
  if (bytes >= 8) {
    low = read_as<uint64_t>(from);
    high = read_as<uint64_t>(from + bytes - 8) >> 8 >> 8 * (15 - bytes);
  } else if (bytes >= 4) {
    low = read_as<uint32_t>(from) | read_as<uint32_t>(from + bytes - 4) << 8 * (bytes - 4);
  } else if (bytes >= 2) {
    low = read_as<uint16_t>(from) | read_as<uint16_t>(from + bytes - 2) << 8 * (bytes - 2);
  } else if (bytes == 1) {
    low = read_as<uint8_t>(from);
  }
  return _mm_set_epi64x(static_cast<int64_t>(high), static_cast<int64_t>(low));
}

HWY_INLINE void store_few(__m128i v, std::byte* to, int64_t bytes) {
  if ((bytes & 8) != 0) {
    _mm_storeu_si64(to, v);
    v = _mm_unpackhi_epi64(v, v);
    to += 8;
  }
  const auto rest = static_cast<uint64_t>(_mm_cvtsi128_si64(v));
  const uint64_t after_4 = rest >> 8 * (bytes & 4);
  if ((bytes & 4) != 0) std::memcpy(to, &rest, 4);
  if ((bytes & 2) != 0) std::memcpy(to + (bytes & 4), &after_4, 2);
  if ((bytes & 1) != 0) to[bytes & 6] = static_cast<std::byte>(rest >> 8 * (bytes & 6));
}

template <class D>
HWY_INLINE hn::Vec<D> load_first(D d, const hn::TFromD<D>* lanes, int64_t n) {
  using Raw = hn::Vec<hn::Repartition<uint8_t, D>>;
  const auto* from = reinterpret_cast<const std::byte*>(lanes);
  const auto bytes = static_cast<int64_t>(n * sizeof(*lanes));
  if constexpr (sizeof(Raw) == 16) {
    return hn::BitCast(d, Raw{load_few(from, bytes)});
  } else {
    const __m128i few = load_few(from + (bytes & 16), bytes & 15);
    if (bytes < 16) return hn::BitCast(d, Raw{_mm256_zextsi128_si256(few)});
    const __m128i low = _mm_loadu_si128(reinterpret_cast<const __m128i*>(from));
    return hn::BitCast(d, Raw{_mm256_set_m128i(few, low)});
  }
}

template <class D>
HWY_INLINE void store_first(D /*d*/, hn::Vec<D> v, hn::TFromD<D>* lanes, int64_t n) {
  const auto raw = hn::BitCast(hn::Repartition<uint8_t, D>(), v).raw;
  auto* to = reinterpret_cast<std::byte*>(lanes);
  const auto bytes = static_cast<int64_t>(n * sizeof(*lanes));
  if constexpr (sizeof(raw) == 16) {
    store_few(raw, to, bytes);
  } else {
    __m128i few = _mm256_castsi256_si128(raw);
    if (bytes >= 16) {
      _mm_storeu_si128(reinterpret_cast<__m128i*>(to), few);
      few = _mm256_extracti128_si256(raw, 1);
    }
    store_few(few, to + (bytes & 16), bytes & 15);
  }
}

// NOLINTEND(portability-simd-intrinsics)
#elif HWY_MEM_OPS_MIGHT_FAULT || HWY_IS_ASAN

template <class D>
HWY_INLINE hn::Vec<D> load_first(D d, const hn::TFromD<D>* from, int64_t n) {
  hn::TFromD<D> lanes[hn::MaxLanes(D())] = {};
  std::memcpy(lanes, from, n * sizeof(*from));
  return hn::LoadU(d, lanes);
}

template <class D>
HWY_INLINE void store_first(D d, hn::Vec<D> v, hn::TFromD<D>* to, int64_t n) {
  hn::TFromD<D> lanes[hn::MaxLanes(D())];
  hn::StoreU(v, d, lanes);
  std::memcpy(to, lanes, n * sizeof(*to));
}

#else

template <class D>
HWY_INLINE hn::Vec<D> load_first(D d, const hn::TFromD<D>* from, int64_t n) {
  return hn::MaskedLoad(hn::FirstN(d, n), d, from);
}

template <class D>
HWY_INLINE void store_first(D d, hn::Vec<D> v, hn::TFromD<D>* to, int64_t n) {
  hn::BlendedStore(v, hn::FirstN(d, n), d, to);
}

#endif

/// The first n lanes from memory, and zeros.
template <class D>
HWY_INLINE hn::Vec<D> load_lanes(D d, const hn::TFromD<D>* from, int64_t n) {
  return n == int64_t{hn::MaxLanes(D())} ? hn::LoadU(d, from) : load_first(d, from, n);
}

template <class D>
HWY_INLINE void store_lanes(D d, hn::Vec<D> v, hn::TFromD<D>* to, int64_t n) {
  n == int64_t{hn::MaxLanes(D())} ? hn::StoreU(v, d, to) : store_first(d, v, to, n);
}

}  // namespace stepgrad::detail::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
