#include "quanters/ranges.hpp"

#include <algorithm>
#include <cmath>

#include <stepgrad/autograd/math.hpp>
#include <stepgrad/autograd/shape.hpp>

#include "core/tensor_impl.hpp"

namespace stepgrad::quant {

using namespace detail;

float Codes::covering_step(Interval values) const {
  const float low = offset == Offset::Real ? values.low : std::min(values.low, 0.0F);
  const float high = offset == Offset::Real ? values.high : std::max(values.high, 0.0F);
  if (offset != Offset::None) return std::max((high - low) / (highest - lowest), kLeastStep);
  return std::max({high / highest, lowest < 0 ? low / lowest : 0, kLeastStep});
}

float Codes::covering_shift(Interval values, float step) const {
  if (offset == Offset::Real) return values.low - step * lowest;
  return std::clamp(lowest - std::min(values.low, 0.0F) / step, lowest, highest);
}

Interval Codes::reach(float step, float shift) const {
  const float zero_point = offset == Offset::ZeroPoint ? std::nearbyint(shift) : 0;
  const float beta = offset == Offset::Real ? shift : 0;
  return {(lowest - zero_point) * step + beta, (highest - zero_point) * step + beta};
}

Grid covering(const Spec& spec, const Range& range) {
  const Codes codes(spec);
  // The two ends broadcast against each other.
  const Tensor ones_of_both = ones((range.min + range.max).shape());
  const std::vector<float> lows = (range.min * ones_of_both).to_vector();
  const std::vector<float> highs = (range.max * ones_of_both).to_vector();
  std::vector<float> steps(lows.size());
  std::vector<float> shifts(lows.size());
  for (size_t i = 0; i < lows.size(); ++i) {
    steps[i] = codes.covering_step({lows[i], highs[i]});
    shifts[i] = codes.covering_shift({lows[i], highs[i]}, steps[i]);
  }
  const Shape& shape = ones_of_both.shape();
  Grid grid{spec.format, spec.granularity, tensor(steps, shape)};
  if (spec.offset == Offset::ZeroPoint) grid.zero_points = tensor(shifts, shape);
  if (spec.offset == Offset::Real) grid.offsets = tensor(shifts, shape);
  return grid;
}

Range united(const Range& a, const Range& b) {
  return a.min.defined() ? Range{minimum(a.min, b.min), maximum(a.max, b.max)} : b;
}

Tensor magnitudes(const Range& range) { return maximum(abs(range.min), abs(range.max)); }

Range reach_of(const Grid& grid) {
  const auto value_of = [&](float code) {
    const Tensor level = code - (grid.zero_points.defined() ? round(grid.zero_points) : zeros({}));
    return level * grid.scales + (grid.offsets.defined() ? grid.offsets : zeros({}));
  };
  return {value_of(grid.format.lowest()), value_of(grid.format.highest())};
}

bool is_empty(const Grid& grid) {
  return std::ranges::all_of(std::span(data(grid.scales), grid.scales.numel()),
                             [](float step) { return step <= kLeastStep; });
}

}  // namespace stepgrad::quant
