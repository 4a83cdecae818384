#pragma once

#include <cstddef>

namespace stepgrad::detail {

/// While one lives, a larger buffer is an error for the calling thread. It guards work whose sizes
/// come from a file.
class AllocationLimit {
 public:
  explicit AllocationLimit(size_t bytes);
  AllocationLimit(const AllocationLimit&) = delete;
  AllocationLimit& operator=(const AllocationLimit&) = delete;
  ~AllocationLimit();

 private:
  size_t previous_;
};

}  // namespace stepgrad::detail
