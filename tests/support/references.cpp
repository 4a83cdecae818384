#include "support/references.hpp"

#include <algorithm>
#include <cmath>

#include <stepgrad/autograd/shape.hpp>

namespace stepgrad::testing {
namespace {

float nearest_level(float v, Encoding encoding) {
  int exponent = 0;
  if (encoding == Encoding::E4M3) exponent = std::max(std::ilogb(v), -6) - 3;
  if (encoding == Encoding::E5M2) exponent = std::max(std::ilogb(v), -14) - 2;
  return std::ldexp(std::nearbyint(std::ldexp(v, -exponent)), exponent);
}

}  // namespace

int64_t step_index(int64_t element, const Shape& shape, const Granularity& granularity) {
  if (granularity.sharing == Sharing::Tensor) return 0;
  Shape at = coordinates(element, shape);
  int64_t& along = at[(granularity.axis.value_or(0) + shape.size()) % shape.size()];
  if (granularity.sharing == Sharing::Channel) return along;
  along /= granularity.group_size;
  return index_of(at, granularity.steps_shape(shape));
}

Shape coordinates(int64_t index, const Shape& shape) {
  Shape at(shape.size());
  for (size_t axis = shape.size(); axis-- > 0; index /= shape[axis]) at[axis] = index % shape[axis];
  return at;
}

int64_t index_of(const Shape& at, const Shape& shape) {
  int64_t index = 0;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] > 1) index = index * shape[axis] + at[at.size() - shape.size() + axis];
  }
  return index;
}

Tensor rounded(const std::vector<double>& values, const Shape& shape) {
  return tensor(std::vector<float>(values.begin(), values.end()), shape);
}

void for_each_product(const detail::kernels::ConvGeometry& g, int64_t images,
                      const std::function<void(int64_t, int64_t, int64_t)>& visit) {
  const Shape output = g.output_shape(images);
  const int64_t outputs = detail::numel(output);
  const int64_t depth = g.in_channels / g.groups;
  const int64_t taps = g.kernel.h * g.kernel.w;
  for (int64_t y = 0; y < outputs; ++y) {
    const Shape at = coordinates(y, output);
    const int64_t first_plane = at[0] * g.in_channels + at[1] / (g.out_channels / g.groups) * depth;
    const int64_t first_weight = at[1] * depth * taps;
    for (int64_t tap = 0; tap < taps; ++tap) {
      const int64_t h = at[2] * g.stride.h + tap / g.kernel.w * g.dilation.h - g.pad_begin.h;
      const int64_t w = at[3] * g.stride.w + tap % g.kernel.w * g.dilation.w - g.pad_begin.w;
      if (h < 0 || h >= g.input.h || w < 0 || w >= g.input.w) continue;
      for (int64_t c = 0; c < depth; ++c) {
        visit(((first_plane + c) * g.input.h + h) * g.input.w + w, first_weight + c * taps + tap,
              y);
      }
    }
  }
}

PlainQuantization::PlainQuantization(const Tensor& x, const Grid& grid, const Tensor& dy) {
  const Shape& steps = grid.scales.shape();
  const auto or_zeros = [&](const Tensor& part) {
    return (part.defined() ? cast(part, DType::Float32) : zeros(steps)).to_vector();
  };
  const auto scales = grid.scales.to_vector();
  const auto zero_points = or_zeros(grid.zero_points);
  const auto offsets = or_zeros(grid.offsets);
  const auto in = x.to_vector();
  const float lowest = grid.format.lowest();
  const float highest = grid.format.highest();
  std::vector<float> code(in.size());
  std::vector<float> value(in.size());
  std::vector<float> passed = dy.to_vector();
  std::vector<double> step_sums(scales.size());
  std::vector<double> outside_sums(scales.size());
  for (size_t i = 0; i < in.size(); ++i) {
    const int64_t k = step_index(static_cast<int64_t>(i), x.shape(), grid.granularity);
    const float z = std::nearbyint(zero_points[k]);
    const float v = (in[i] - offsets[k]) / scales[k];
    const float bounded = std::clamp(v, lowest - z, highest - z);
    const float level = nearest_level(bounded, grid.format.encoding);
    code[i] = level + z;
    value[i] = level * scales[k] + offsets[k];
    step_sums[k] += passed[i] * static_cast<double>(bounded == v ? level - v : level);
    if (bounded == v) continue;
    outside_sums[k] += passed[i];
    passed[i] = 0;
  }
  codes = tensor(code, x.shape());
  values = tensor(value, x.shape());
  dx = tensor(passed, x.shape());
  step = rounded(step_sums, steps);
  outside = rounded(outside_sums, steps);
}

}  // namespace stepgrad::testing
