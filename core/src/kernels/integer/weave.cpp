#include "kernels/integer/weave.hpp"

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

}  // namespace
}  // namespace stepgrad::detail::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace stepgrad::detail::kernels {

HWY_EXPORT(weave_runs);

void weave(const std::array<const std::byte*, 4>& from, const Runs2d& runs, uint8_t lift,
           uint32_t* to) {
  HWY_DYNAMIC_DISPATCH(weave_runs)(from, runs, lift, to);
}

}  // namespace stepgrad::detail::kernels
#endif
