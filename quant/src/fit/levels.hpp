#pragma once

#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

#include "core/kernels/quantize.hpp"

namespace stepgrad::quant {

/// The values that a settled grid offers to each element of a weight. Fitting picks among them one
/// element at a time, and `quantize` then finds each one's code.
class Levels {
 public:
  /// `steps` is int32 and says which step each element has. Both must outlive this.
  Levels(const Grid& grid, const Tensor& steps)
      : lattices_(grid), steps_(detail::data<int32_t>(steps)) {
    if (grid.format.is_integer()) return;
    const Tensor codes = detail::empty({256}, grid.format.dtype());
    auto* code = detail::mutable_data<uint8_t>(codes);
    std::iota(code, code + codes.numel(), 0);
    uneven_ = detail::floats_of(
        detail::kernels::dequantize(codes, {grid.format, per_tensor(), ones({})}));
    std::erase_if(uneven_, [](float level) { return !std::isfinite(level); });
    std::ranges::sort(uneven_);
  }

  float nearest(int64_t element, float value) const {
    const detail::kernels::Lattice lattice = lattices_[steps_[element]];
    const float place = std::clamp((value - lattice.offset) / lattice.step, lattice.lowest_level,
                                   lattice.highest_level);
    const float level = uneven_.empty() ? std::rint(place) : nearest_uneven(place);
    return level * lattice.step + lattice.offset;
  }

 private:
  float nearest_uneven(float place) const {
    const auto above = std::lower_bound(uneven_.begin() + 1, uneven_.end() - 1, place);
    return *above - place < place - above[-1] ? *above : above[-1];
  }

  detail::kernels::Lattices lattices_;
  const int32_t* steps_;
  std::vector<float> uneven_;  // The levels of an 8-bit float.
};

}  // namespace stepgrad::quant
