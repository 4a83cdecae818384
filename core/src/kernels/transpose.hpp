#pragma once

#include <cstddef>
#include <cstdint>

namespace stepgrad::detail::kernels {

/// `count` runs of `length` elements, and their strides in elements on either side.
struct Runs2d {
  int64_t count;
  int64_t length;
  int64_t from_stride;
  int64_t to_stride;
};

/// Makes each run of 32-bit elements a column.
void transpose(const void* from, const Runs2d& runs, void* to);

/// Makes pixels of three planes of bytes, which lie `stride` apart.
void interleave_three(const std::byte* from, int64_t stride, int64_t pixels, std::byte* to);

}  // namespace stepgrad::detail::kernels
