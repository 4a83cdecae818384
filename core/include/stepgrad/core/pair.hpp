#pragma once

#include <cstdint>

namespace stepgrad {

/// A height and a width, given as one number for both or as `{height, width}`.
struct Pair {
  constexpr Pair(int64_t both = 0) : h(both), w(both) {}
  constexpr Pair(int64_t height, int64_t width) : h(height), w(width) {}
  bool operator==(const Pair&) const = default;

  int64_t h;
  int64_t w;
};

}  // namespace stepgrad
