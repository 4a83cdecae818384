// The first two stages of a chain, which its forward and its backward pass both compute.
#if defined(STEPGRAD_AFFINE_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef STEPGRAD_AFFINE_INL
#undef STEPGRAD_AFFINE_INL
#else
#define STEPGRAD_AFFINE_INL
#endif

#include "core/kernels/epilogue.hpp"
#include "kernels/numbers-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace stepgrad::detail::kernels::HWY_NAMESPACE {

/// For n channels from c.
struct Affine {
  HWY_INLINE Affine(const Epilogue& stages, int64_t c, int64_t lanes)
      : scale(stages.scale.empty() ? splat(1) : load(&stages.scale[c], lanes)),
        shift(stages.shift.empty() ? splat(-0.0F) : load(&stages.shift[c], lanes)),
        n(lanes) {}

  HWY_INLINE V operator()(V source, const Reader& residual, int64_t at) const {
    const V y = source * scale + shift;
    return residual ? y + residual(at, n) : y;
  }

  V scale;
  V shift;
  int64_t n;
};

}  // namespace stepgrad::detail::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
