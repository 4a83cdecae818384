// Numbers and Results as vectors. They branch on their dtype for each one, which spares a copy of
// every kernel for every dtype. A short loop would feel that, and uses `for_vectors_of`.
#if defined(STEPGRAD_NUMBERS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef STEPGRAD_NUMBERS_INL
#undef STEPGRAD_NUMBERS_INL
#else
#define STEPGRAD_NUMBERS_INL
#endif

#include <algorithm>

#include "core/kernels/numbers.hpp"
#include "kernels/rounding-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace stepgrad::detail::kernels::HWY_NAMESPACE {

/// `ahead` is the elements from what is read to what is fetched meanwhile. The hardware does not
/// foresee a walk down the columns of a tile.
class Reader {
 public:
  HWY_INLINE explicit Reader(const Numbers& elements, int64_t ahead = 2048)
      : rounder_(elements.lattice), data_(elements.data), ahead_(ahead), dtype_(elements.dtype) {}

  HWY_INLINE explicit operator bool() const { return data_ != nullptr; }
  HWY_INLINE DType dtype() const { return dtype_; }

  HWY_INLINE V operator()(int64_t at, int64_t n) const {
    if (dtype_ == DType::Float32) return load(address<float>(at), n);
    if (dtype_ == DType::Int16) return load_integers(address<int16_t>(at), n);
    if (dtype_ == DType::BFloat16) {
      const auto bits = hn::PromoteTo(Words(), load_lanes(Halves(), address<uint16_t>(at), n));
      return hn::BitCast(Floats(), hn::ShiftLeft<16>(bits));
    }
    const V codes = dtype_ == DType::UInt8 ? load_integers(address<uint8_t>(at), n)
                                           : load_integers(address<int8_t>(at), n);
    return rounder_.value(codes - rounder_.zero_point);
  }

 private:
  template <class T>
  HWY_INLINE const T* address(int64_t at) const {
    fetch(static_cast<const T*>(data_) + at, ahead_);
    return static_cast<const T*>(data_) + at;
  }

  Rounder rounder_;
  const void* data_;
  int64_t ahead_;
  DType dtype_;
};

class Writer {
 public:
  HWY_INLINE explicit Writer(const Results& results, int64_t ahead = 2048)
      : data_(results.data), ahead_(ahead), dtype_(results.dtype) {}

  HWY_INLINE explicit operator bool() const { return data_ != nullptr; }
  HWY_INLINE DType dtype() const { return dtype_; }

  HWY_INLINE void operator()(V v, int64_t at, int64_t n) const {
    if (dtype_ == DType::Float32) return store(v, address<float>(at), n);
    const auto shorts = dtype_ == DType::Int16 ? to_ints(v) : to_bfloat16(v);
    store_shorts(hn::BitCast(Words(), shorts), address<uint16_t>(at), n);
  }

 private:
  // Half of the last place makes the cut round to nearest. Added as a float, it leaves a NaN one.
  static HWY_INLINE hn::Vec<Ints> to_bfloat16(V v) {
    const V raised = hn::MulAdd(hn::And(v, splat(-INFINITY)), splat(1.0F / 256), v);
    return hn::ShiftRight<16>(hn::BitCast(Ints(), raised));
  }

  template <class T>
  HWY_INLINE T* address(int64_t at) const {
    fetch(static_cast<T*>(data_) + at, ahead_);
    return static_cast<T*>(data_) + at;
  }

  void* data_;
  int64_t ahead_;
  DType dtype_;
};

/// `for_vectors`, with a copy of the body for whole vectors in each of some likely cases. These are
/// conditions on the dtypes of its Readers and Writers, whose branches the compiler then drops.
template <class F, class... Conditions>
HWY_INLINE void for_vectors_if(int64_t count, const F& body,
                               [[maybe_unused]] Conditions... likely) {
  int64_t i = 0;
  [[maybe_unused]] const auto whole_vectors = [&]() STEPGRAD_INLINE {
    for (; i + kLanes <= count; i += kLanes) body(i, kLanes);
    return true;
  };
  // Scalar code is only a fallback, and not worth the time that the copies take to compile.
  if constexpr (kLanes > 1) static_cast<void>((... || (likely && whole_vectors())));
  for (; i < count; i += kLanes) body(i, std::min(kLanes, count - i));
}

template <DType kLikely, DType kAlsoLikely = DType::Float32, class F>
HWY_INLINE void for_vectors_of(DType dtype, int64_t count, const F& body) {
  for_vectors_if(count, body, dtype == kLikely, dtype == kAlsoLikely);
}

}  // namespace stepgrad::detail::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
