#include "autograd/integer_product.hpp"

#include <numeric>

#include "core/kernels/elementwise.hpp"
#include "core/kernels/layout.hpp"

namespace stepgrad::detail {

using namespace kernels;

namespace {

// The largest magnitude of a code less its zero point, wherever training may move that.
int64_t largest_level(const GridKind& grid) {
  const float lowest = grid.format.lowest();
  const float highest = grid.format.highest();
  return static_cast<int64_t>(grid.has_zero_points ? highest - lowest : std::max(highest, -lowest));
}

// Codes less their zero points.
Tensor levels_of(const Coded& weight) {
  if (!weight.grid.zero_points.defined()) {
    return cast(weight.codes, weight.codes.dtype() == DType::Int8 ? DType::Int8 : DType::Int16);
  }
  const Shape along = along_axis(weight.codes.rank(), weight.grid.granularity.axis.value_or(0),
                                 weight.grid.zero_points.numel());
  return cast(sub(cast(weight.codes, DType::Float32), reshape(weight.grid.zero_points, along)),
              DType::Int16);
}

// A transposed convolution is the plain one of its input spread out by the stride.
IntegerConvSpec plain_spec(const ProductSizes& sizes, const Grid& input) {
  const ConvGeometry& g = sizes.geometry;
  const auto zero_point = static_cast<int>(Lattices(input)[0].zero_point);
  if (!sizes.transposed) return {g, input.format, zero_point};
  const Pair given = g.output();
  const Pair spread = {(given.h - 1) * g.stride.h + 1, (given.w - 1) * g.stride.w + 1};
  ConvGeometry plain{g.out_channels, g.in_channels, g.groups, spread, g.kernel, 1, g.dilation};
  plain.pad_begin = {g.reach().h - 1 - g.pad_begin.h, g.reach().w - 1 - g.pad_begin.w};
  plain.pad_end = {g.input.h + g.pad_begin.h - spread.h, g.input.w + g.pad_begin.w - spread.w};
  return {plain, input.format, zero_point, g.stride};
}

// Its levels have each group's kernel turned by half a circle, and the two channel axes swapped.
Tensor turned(const ConvGeometry& g, const Tensor& levels) {
  Shape backwards(g.kernel.h * g.kernel.w);
  std::iota(backwards.rbegin(), backwards.rend(), 0);
  const Tensor groups = reshape(levels, {g.groups, g.out_channels / g.groups,
                                         g.in_channels / g.groups, std::ssize(backwards)});
  return permute(take(groups, 3, backwards), {0, 2, 1, 3});
}

}  // namespace

bool sums_exactly(const ProductSizes& sizes, const ValueType& x, const ValueType& weight) {
  if (!x.has_plain_codes()) return false;
  if (!weight.coded || !weight.coded->is_linear() || weight.numel() == 0) return false;
  const int64_t largest_term = largest_level(*x.coded) * largest_level(*weight.coded);
  if (weight.numel() / sizes.channels() > INT32_MAX / largest_term) return false;
  // A depthwise transposed convolution has one output for each index of axis 0 too.
  const bool rows_are_outputs = !sizes.transposed || (sizes.geometry.groups == sizes.channels() &&
                                                      weight.size(0) == sizes.channels());
  const Granularity& steps = weight.coded->granularity;
  return weight.coded->has_one_step() || (rows_are_outputs && steps == per_channel(0)) ||
         (sizes.transposed && steps == per_channel(1));
}

std::vector<float> multipliers(const ProductSizes& sizes, float input_step, const Grid& weight) {
  const std::span steps(data(weight.scales), weight.scales.numel());
  std::vector<float> scale(sizes.channels());
  // The groups of a transposed convolution share the steps of axis 1.
  for (size_t c = 0; c < scale.size(); ++c) scale[c] = input_step * steps[c % steps.size()];
  return scale;
}

PlainConv plain_conv(const ProductSizes& sizes, const Grid& input, const Coded& weight) {
  const ConvGeometry& g = sizes.geometry;
  PlainConv conv{plain_spec(sizes, input), reshape(levels_of(weight), g.weight_shape())};
  if (sizes.transposed)
    conv.levels = reshape(turned(g, conv.levels), conv.spec.geometry.weight_shape());
  conv.spec.largest_level = static_cast<int>(largest_level(weight.kind()));
  return conv;
}

bool sums_apart(const ProductSizes& sizes, const Grid& input) {
  return kernels::sums_apart(plain_spec(sizes, input));
}

std::unique_ptr<IntegerConv> pack_weight(const ProductSizes& sizes, const Grid& input,
                                         const Coded& weight) {
  const PlainConv conv = plain_conv(sizes, input, weight);
  return pack(conv.spec, conv.levels);
}

}  // namespace stepgrad::detail
