#include "support/kernel_paths.hpp"

#include <doctest/doctest.h>
#include <hwy/targets.h>

#include <algorithm>
#include <string>

#include <stepgrad/core/threads.hpp>

#include "core/kernels/layout.hpp"

namespace stepgrad::testing {

#ifdef HWY_NEON_WITHOUT_AES
constexpr auto kNeon = HWY_NEON_WITHOUT_AES;
#else
constexpr auto kNeon = HWY_NEON;
#endif

void on_each_thread_count(const std::function<void()>& body) {
  const struct Restore {
    ~Restore() { set_num_threads(0); }
  } restore;
  for (const int threads : {1, 2}) {
    CAPTURE(threads);
    set_num_threads(threads);
    body();
  }
}

void on_each_path(const std::function<void()>& body) {
  const struct Restore {
    ~Restore() { hwy::SetSupportedTargetsForTest(0); }
  } restore;
  const int64_t supported = hwy::SupportedTargets();
  for (const int64_t target : {HWY_AVX3, HWY_AVX2, kNeon, HWY_SCALAR}) {
    if (target != HWY_SCALAR && (supported & target) == 0) continue;
    INFO("target ", std::string(hwy::TargetName(target)));
    hwy::SetSupportedTargetsForTest(target);
    on_each_thread_count(body);
  }
}

Tensors in_each_order(const Tensor& x) {
  Tensors arranged;
  detail::Order order = detail::row_major(x.rank());
  do {
    arranged.push_back(detail::kernels::to_order(x, order));
  } while (std::ranges::next_permutation(order).found);
  return arranged;
}

}  // namespace stepgrad::testing
