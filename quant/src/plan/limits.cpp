#include "plan/limits.hpp"

#include <unistd.h>

#include <algorithm>
#include <cmath>

#include "core/fail.hpp"
#include "core/file_limits.hpp"

namespace stepgrad::quant {

using namespace detail;

namespace {

double machine_memory() {
  const int64_t bytes = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  return bytes > 0 ? static_cast<double>(bytes) : INFINITY;
}

}  // namespace

// The margin is for the batch, the widest dtype and the kernels' scratch.
Limits Limits::for_model(int64_t largest_value) {
  return {std::min(0x1p25 + 256 * static_cast<double>(largest_value), limits::kGraphTensorBytes),
          std::min(machine_memory(), limits::kGraphMemoryBytes), limits::kGraphOperations};
}

Limits Limits::for_call(int64_t batch) {
  return {machine_memory(), machine_memory(),
          limits::kGraphOperations * static_cast<double>(batch + 1)};
}

void Limits::expect_tensor(double bytes) const {
  if (bytes <= tensor_bytes) return;
  fail("Model", "a tensor needs {:.0f} bytes, and the limit for this graph is {:.0f}", bytes,
       tensor_bytes);
}

void Limits::expect_memory(double bytes) const {
  if (bytes <= memory_bytes) return;
  fail("Model", "the graph needs {:.0f} bytes of memory, and the limit is {:.0f}", bytes,
       memory_bytes);
}

void Limits::expect_operations(double count) const {
  if (count <= operations) return;
  fail("Model", "the graph takes at least {:.2g} operations, and the limit is {:.2g}", count,
       operations);
}

}  // namespace stepgrad::quant
