#pragma once

#include <algorithm>
#include <array>
#include <vector>

#include "core/parallel.hpp"
#include "core/tensor_impl.hpp"

namespace stepgrad::detail::kernels {

/// A walk over N strided arrays of one shape, in the memory order of the first. Axes that are
/// contiguous in all of them merge, so that the rows are as long as they can be.
template <size_t N>
class Strided {
 public:
  using Offsets = std::array<int64_t, N>;

  Strided(const Shape& shape, const std::array<Shape, N>& strides) : count_(numel(shape)) {
    Order order = row_major(static_cast<int>(shape.size()));
    std::ranges::sort(order, {}, [&](int axis) { return strides[0][axis]; });
    for (const int axis : order) {
      if (shape[axis] == 1) continue;
      Axis next{shape[axis], {}};
      bool merges = !axes_.empty();
      for (size_t i = 0; i < N; ++i) {
        next.strides[i] = strides[i][axis];
        merges = merges && next.strides[i] == axes_.back().strides[i] * axes_.back().size;
      }
      merges ? void(axes_.back().size *= next.size) : axes_.push_back(next);
    }
    if (axes_.empty()) axes_.push_back({1, {}});
  }

  /// The strides within a row.
  const Offsets& steps() const { return axes_[0].strides; }

  /// Calls row(offsets, length) for pieces of rows that cover the arrays, on several threads.
  template <class F>
  void run(const F& row) const {
    parallel_for(count_, 1, [&](int64_t begin, int64_t end) {
      Shape index(axes_.size());
      Offsets at{};
      const auto move = [&](size_t axis, int64_t by) {
        index[axis] += by;
        for (size_t i = 0; i < N; ++i) at[i] += by * axes_[axis].strides[i];
      };
      for (int64_t axis = 0, rest = begin; rest > 0; rest /= axes_[axis++].size) {
        move(axis, rest % axes_[axis].size);
      }
      while (true) {
        const int64_t length = std::min(end - begin, axes_[0].size - index[0]);
        row(at, length);
        begin += length;
        if (begin == end) return;
        size_t axis = 0;
        do {
          move(axis, -index[axis]);
          ++axis;
        } while (index[axis] + 1 == axes_[axis].size);
        move(axis, 1);
      }
    });
  }

 private:
  struct Axis {
    int64_t size;
    Offsets strides;
  };
  std::vector<Axis> axes_;  // Innermost first.
  int64_t count_;
};

}  // namespace stepgrad::detail::kernels
