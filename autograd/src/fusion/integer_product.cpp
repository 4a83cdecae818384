#include "autograd/integer_product.hpp"

#include <numeric>

#include "core/kernels/elementwise.hpp"
#include "core/kernels/layout.hpp"

namespace stepgrad::detail {

using namespace kernels;

namespace {

// The largest magnitude of a code less its zero point, wherever training may move that.
int64_t largest_level(const Grid& grid) {
  const float lowest = grid.format.lowest();
  const float highest = grid.format.highest();
  return static_cast<int64_t>(grid.zero_points.defined() ? highest - lowest
                                                         : std::max(highest, -lowest));
}

// Codes less their zero points.
Tensor levels_of(const Coded& weight, int axis) {
  if (!weight.grid.zero_points.defined()) {
    return cast(weight.codes, weight.codes.dtype() == DType::Int8 ? DType::Int8 : DType::Int16);
  }
  Shape along(weight.codes.rank(), 1);
  along[axis] = weight.grid.zero_points.numel();
  return cast(sub(cast(weight.codes, DType::Float32), reshape(weight.grid.zero_points, along)),
              DType::Int16);
}

// A transposed convolution is the plain one of its input spread out by the stride, with each
// group's kernel turned by half a circle and its two channel axes swapped.
std::unique_ptr<IntegerConv> transposed_conv(const ConvGeometry& g, const Tensor& levels,
                                             Format input, int zero_point) {
  const Pair given = g.output();
  const Pair spread = {(given.h - 1) * g.stride.h + 1, (given.w - 1) * g.stride.w + 1};
  const ConvGeometry plain{
      g.out_channels,
      g.in_channels,
      g.groups,
      spread,
      g.kernel,
      1,
      g.dilation,
      {g.reach().h - 1 - g.pad_begin.h, g.reach().w - 1 - g.pad_begin.w},
      {g.input.h + g.pad_begin.h - spread.h, g.input.w + g.pad_begin.w - spread.w}};
  Shape backwards(g.kernel.h * g.kernel.w);
  std::iota(backwards.rbegin(), backwards.rend(), 0);
  const Tensor groups = reshape(levels, {g.groups, g.out_channels / g.groups,
                                         g.in_channels / g.groups, std::ssize(backwards)});
  const Tensor turned = permute(take(groups, 3, backwards), {0, 2, 1, 3});
  return std::make_unique<IntegerConv>(plain, reshape(turned, plain.weight_shape()), input,
                                       zero_point, g.stride);
}

}  // namespace

bool IntegerProduct::applies(const ConvGeometry& geometry, const Tensor& x, const Tensor& weight,
                             bool transposed) {
  const auto input = Coded::of(x);
  const auto weights = Coded::of(weight);
  if (!input || !input->is_linear() || !input->has_one_step()) return false;
  if (!weights || !weights->is_linear() || weight.numel() == 0) return false;
  const int64_t channels = transposed ? geometry.in_channels : geometry.out_channels;
  const Granularity& granularity = weights->grid.granularity;
  // A depthwise transposed convolution has one output for each index of axis 0 too.
  const bool rows_are_outputs =
      !transposed || (geometry.groups == channels && weight.size(0) == channels);
  const int64_t largest_term = largest_level(input->grid) * largest_level(weights->grid);
  return weight.numel() / channels <= INT32_MAX / largest_term &&
         (weights->has_one_step() || (rows_are_outputs && granularity == per_channel(0)) ||
          (transposed && granularity == per_channel(1)));
}

std::shared_ptr<const IntegerProduct> IntegerProduct::plan(const ConvGeometry& geometry,
                                                           const Tensor& x, const Tensor& weight,
                                                           bool transposed) {
  if (!applies(geometry, x, weight, transposed)) return nullptr;
  const auto input = Coded::of(x);
  const auto weights = Coded::of(weight);
  const int axis = weights->grid.granularity.axis.value_or(0);
  const int64_t channels = transposed ? geometry.in_channels : geometry.out_channels;
  auto product = std::make_shared<IntegerProduct>();
  const Grid& grid = input->grid;
  const int zero_point = grid.zero_points.defined() ? static_cast<int>(*data(grid.zero_points)) : 0;
  const Tensor levels = reshape(levels_of(*weights, axis), geometry.weight_shape());
  product->conv = transposed
                      ? transposed_conv(geometry, levels, grid.format, zero_point)
                      : std::make_unique<IntegerConv>(geometry, levels, grid.format, zero_point);
  // The groups of a transposed convolution share the steps of axis 1.
  const Tensor steps = mul(grid.scales, weights->grid.scales);
  const Shape repeated = {channels / steps.numel(), steps.numel()};
  product->scale = reshape(broadcast_to(steps, repeated, row_major(2)), {channels});
  return product;
}

}  // namespace stepgrad::detail
