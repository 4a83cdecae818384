#include "core/kernels/update.hpp"

#include "core/parallel.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/update.cpp"
#include <hwy/foreach_target.h>

#include "kernels/simd-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace stepgrad::detail::kernels::HWY_NAMESPACE {
namespace {

// Applies direction(i, n, g), the update before its rate, over [begin, end).
template <class F>
HWY_INLINE void descend(const Update job, int64_t begin, int64_t end, const F& direction) {
  for_vectors(end - begin, [&](int64_t offset, int64_t n) STEPGRAD_INLINE {
    const int64_t i = begin + offset;
    const V value = load(job.value + i, n);
    const V g = load(job.grad + i, n) + splat(job.coupled_decay) * value;
    store(value * splat(job.retain) - splat(job.rate) * direction(i, n, g), job.value + i, n);
  });
}

// A running mean that no gradient feeds decays into denormal numbers, which are slow.
HWY_INLINE V flushed(V v) { return hn::IfThenZeroElse(hn::Abs(v) < splat(1e-32F), v); }

void sgd_range(const SgdUpdate job, int64_t begin, int64_t end) {
  descend(job, begin, end, [&](int64_t i, int64_t n, V g) STEPGRAD_INLINE {
    if (!job.velocity) return g;
    const V velocity = flushed(splat(job.momentum) * load(job.velocity + i, n) + g);
    store(velocity, job.velocity + i, n);
    return job.nesterov ? g + splat(job.momentum) * velocity : velocity;
  });
}

void adam_range(const AdamUpdate job, int64_t begin, int64_t end) {
  descend(job, begin, end, [&](int64_t i, int64_t n, V g) STEPGRAD_INLINE {
    V m = load(job.m + i, n);
    V v = load(job.v + i, n);
    m = flushed(m + splat(job.m_weight) * (g - m));
    v = flushed(splat(1 - job.v_weight) * v + splat(job.v_weight) * g * g);
    store(m, job.m + i, n);
    store(v, job.v + i, n);
    return m / (hn::Sqrt(v) * splat(job.v_correction) + splat(job.epsilon));
  });
}

}  // namespace
}  // namespace stepgrad::detail::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace stepgrad::detail::kernels {

HWY_EXPORT(sgd_range);
HWY_EXPORT(adam_range);

void update(const SgdUpdate& job) {
  parallel_for(job.count, 2, [&](int64_t begin, int64_t end) {
    HWY_DYNAMIC_DISPATCH(sgd_range)(job, begin, end);
  });
}

void update(const AdamUpdate& job) {
  parallel_for(job.count, 3, [&](int64_t begin, int64_t end) {
    HWY_DYNAMIC_DISPATCH(adam_range)(job, begin, end);
  });
}

}  // namespace stepgrad::detail::kernels
#endif
