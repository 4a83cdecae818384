// Products within lanes of 32 bits. Highway 1.0 has none of x86's instructions for them. As
// assembly they serve both widths, and VNNI needs no instruction set of its own in the build.
#if defined(STEPGRAD_LANES_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef STEPGRAD_LANES_INL
#undef STEPGRAD_LANES_INL
#else
#define STEPGRAD_LANES_INL
#endif

#include <array>

#include "kernels/simd-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace stepgrad::detail::kernels::HWY_NAMESPACE {

/// n lanes, each of the bytes at one index of the first `count` arrays, with `lift` added to them.
HWY_INLINE W woven(const std::array<const std::byte*, 4>& from, int count, int64_t at, int64_t n,
                   uint8_t lift) {
  const auto part = [&](const std::byte* array) STEPGRAD_INLINE {
    const auto bytes = load_lanes(Bytes(), reinterpret_cast<const uint8_t*>(array) + at, n);
    return hn::PromoteTo(Words(), bytes + hn::Set(Bytes(), lift));
  };
  W lanes = part(from[0]);
  if (count > 1) lanes = hn::Or(lanes, hn::ShiftLeft<8>(part(from[1])));
  if (count > 2) lanes = hn::Or(lanes, hn::ShiftLeft<16>(part(from[2])));
  return count > 3 ? hn::Or(lanes, hn::ShiftLeft<24>(part(from[3]))) : lanes;
}

enum class Product : uint8_t {
  Bytes,      ///< Four unsigned by four signed bytes, into 32 bits; on x86 it needs VNNI.
  Pairs,      ///< The same, if each pair of products fits 16 bits.
  ShortSums,  ///< The pairs stay apart, as two sums of 16 bits.
  Words,      ///< Two signed words by two, into 32 bits.
};

#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
constexpr bool kHasByteProducts = true;

/// The products alone. The assembly works on copies: an operand that is part of an array would keep
/// that in memory.
template <Product kProduct>
HWY_INLINE W products(W x, W w) {
  auto result = x.raw;
  if constexpr (kProduct == Product::Words)
    asm("vpmaddwd %2, %1, %0" : "=v"(result) : "v"(x.raw), "v"(w.raw));
  else
    asm("vpmaddubsw %2, %1, %0" : "=v"(result) : "v"(x.raw), "v"(w.raw));
  return W{result};
}

/// Both of each lane's ShortSums together.
HWY_INLINE W widened(W halves) {
  return products<Product::Words>(halves, hn::Set(Words(), 0x10001));
}

template <Product kProduct>
HWY_INLINE void add_products(W x, W w, W& sum) {
  auto total = sum.raw;
  if constexpr (kProduct == Product::Bytes) {
#if HWY_TARGET == HWY_AVX2
    asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(total) : "x"(x.raw), "x"(w.raw));
#else
    asm("vpdpbusd %2, %1, %0" : "+v"(total) : "v"(x.raw), "v"(w.raw));
#endif
  } else if constexpr (kProduct == Product::ShortSums) {
    asm("vpaddw %1, %0, %0" : "+v"(total) : "v"(products<kProduct>(x, w).raw));
  } else {
    const W terms = products<kProduct>(x, w);
    asm("vpaddd %1, %0, %0"
        : "+v"(total)
        : "v"((kProduct == Product::Pairs ? widened(terms) : terms).raw));
  }
  sum.raw = total;
}

#else
constexpr bool kHasByteProducts = false;

/// The signed number in the kBits bits of each lane that start at bit kFirst.
template <int kFirst, int kBits>
HWY_INLINE W signed_part(W lanes) {
  const auto topmost = hn::BitCast(Ints(), hn::ShiftLeft<32 - kFirst - kBits>(lanes));
  return hn::BitCast(Words(), hn::ShiftRight<32 - kBits>(topmost));
}

template <int kFirst>
HWY_INLINE W byte_product(W x, W w) {
  return hn::And(hn::ShiftRight<kFirst>(x), hn::Set(Words(), 255)) * signed_part<kFirst, 8>(w);
}

// Only x86 has ShortSums, which need these.
template <Product kProduct>
W products(W x, W w);
W widened(W halves);

template <Product kProduct>
HWY_INLINE void add_products(W x, W w, W& sum) {
  if constexpr (kProduct == Product::Words) {
    sum = sum + signed_part<0, 16>(x) * signed_part<0, 16>(w) +
          signed_part<16, 16>(x) * signed_part<16, 16>(w);
  } else {
    sum = sum + byte_product<0>(x, w) + byte_product<8>(x, w) + byte_product<16>(x, w) +
          byte_product<24>(x, w);
  }
}
#endif

}  // namespace stepgrad::detail::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
