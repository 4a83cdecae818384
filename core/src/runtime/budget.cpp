#include "core/budget.hpp"

#include <unistd.h>

#include <algorithm>
#include <utility>

#include "core/fail.hpp"

namespace stepgrad::detail {
namespace {

constexpr std::string_view kWho = "Model";

thread_local Budget* innermost = nullptr;

double product(std::initializer_list<int64_t> factors) {
  double result = 1;
  for (const int64_t factor : factors) result *= static_cast<double>(factor);
  return result;
}

}  // namespace

Budget::Budget(Allowance allowance)
    : allowance_(allowance), outer_(std::exchange(innermost, this)) {
  static const double memory = product({sysconf(_SC_PHYS_PAGES), sysconf(_SC_PAGESIZE)});
  if (memory > 0) allowance_.held_bytes = std::min(allowance_.held_bytes, memory);
}

Budget::~Budget() { innermost = outer_; }

void Budget::expect_buffer(std::initializer_list<int64_t> factors) {
  for (const Budget* budget = innermost; budget != nullptr; budget = budget->outer_) {
    if (product(factors) > budget->allowance_.buffer_bytes) {
      fail(kWho, "a tensor needs {:.0f} bytes, and the limit for this graph is {:.0f}",
           product(factors), budget->allowance_.buffer_bytes);
    }
  }
}

void Budget::spend(std::initializer_list<int64_t> factors) {
  for (Budget* budget = innermost; budget != nullptr; budget = budget->outer_) {
    budget->spent_ += product(factors);
    if (budget->spent_ > budget->allowance_.operations) {
      fail(kWho, "the graph takes {:.2g} operations up to here, and the limit is {:.2g}",
           budget->spent_, budget->allowance_.operations);
    }
  }
}

void Budget::spend_on(const Tensor& x) {
  if (innermost == nullptr || !x.defined()) return;
  int64_t elements = 1;
  for (const int64_t size : x.shape()) elements *= std::max<int64_t>(size, 1);
  if (x.numel() == 0) expect_buffer({elements, sizeof(int64_t)});
  spend({elements, kPerElement});
}

void Budget::hold(size_t bytes) {
  const auto size = static_cast<int64_t>(bytes);
  expect_buffer({size});
  spend({size, kPerElement / sizeof(float)});
  for (Budget* budget = innermost; budget != nullptr; budget = budget->outer_) {
    budget->held_ += static_cast<double>(size);
    if (budget->held_ > budget->allowance_.held_bytes) {
      fail(kWho, "the graph needs {:.0f} bytes of memory up to here, and the limit is {:.0f}",
           budget->held_, budget->allowance_.held_bytes);
    }
  }
}

void Budget::release(size_t bytes) {
  for (Budget* budget = innermost; budget != nullptr; budget = budget->outer_) {
    budget->held_ -= static_cast<double>(bytes);
  }
}

}  // namespace stepgrad::detail
