#include "kernels/integer/weave.hpp"

#include "kernels/bands.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/integer/weave.cpp"
#include <hwy/foreach_target.h>

#include "kernels/integer/lanes-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace stepgrad::detail::kernels::HWY_NAMESPACE {
namespace {

void weave_runs(const std::array<const std::byte*, 4> from, const Runs2d runs, uint8_t lift,
                uint32_t* to) {
  for_vectors(runs.length, [&](int64_t i, int64_t n) STEPGRAD_INLINE {
    for (int64_t run = 0; run < runs.count; ++run) {
      store_lanes(Words(), woven(from, 4, run * runs.from_stride + i, n, lift),
                  to + run * runs.to_stride + i, n);
    }
  });
}

void add_scaled_runs(const float* sums, const Runs2d runs, const float* base, const float* scales,
                     bool adds, float* to) {
  for (int64_t c = 0; c < runs.length; c += kLanes) {
    const V zero_sum = load(base + c, kLanes);
    const V scale = load(scales + c, kLanes);
    float* out = to + c / kGroup * runs.to_stride + c % kGroup;
    for (int64_t run = 0; run < runs.count; ++run, out += kGroup) {
      const V sum = load(sums + run * runs.from_stride + c, kLanes) - zero_sum;
      fetch(out, runs.count * kGroup);
      store(hn::MulAdd(sum, scale, adds ? load(out, kLanes) : zero()), out, kLanes);
    }
  }
}

}  // namespace
}  // namespace stepgrad::detail::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace stepgrad::detail::kernels {

HWY_EXPORT(weave_runs);
HWY_EXPORT(add_scaled_runs);

void weave(const std::array<const std::byte*, 4>& from, const Runs2d& runs, uint8_t lift,
           uint32_t* to) {
  HWY_DYNAMIC_DISPATCH(weave_runs)(from, runs, lift, to);
}

void add_scaled(const float* sums, const Runs2d& runs, const float* base, const float* scales,
                bool adds, float* to) {
  HWY_DYNAMIC_DISPATCH(add_scaled_runs)(sums, runs, base, scales, adds, to);
}

}  // namespace stepgrad::detail::kernels
#endif
