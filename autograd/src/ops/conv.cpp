#include <stepgrad/autograd/conv.hpp>

#include <utility>

#include <stepgrad/autograd/math.hpp>

#include "autograd/coded.hpp"
#include "autograd/op_table.hpp"
#include "autograd/product_op.hpp"
#include "core/parallel.hpp"

namespace stepgrad {

using namespace detail;
using kernels::ConvGeometry;

namespace {

// What both convolutions check, and the geometry's kernel, stride, dilation and groups.
ConvGeometry common_geometry(std::string_view op, const ValueType& x, const ValueType& weight,
                             Pair stride, Pair dilation, int64_t groups) {
  expect_rank(op, "input", x, 4, "[N, C, H, W]");
  expect_rank(op, "weight", weight, 4, "[C, C, H, W]");
  expect_pair(op, "stride", stride, 1);
  expect_pair(op, "dilation", dilation, 1);
  expect_pair(op, "number of groups", groups, 1);
  if (weight.numel() == 0 || weight.size(0) % groups != 0) {
    fail(op, "weight {} does not divide into {} groups", to_string(weight.shape()), groups);
  }
  if (x.size(2) == 0 || x.size(3) == 0) fail(op, "input {} has no pixels", to_string(x.shape()));
  const Pair image = {x.size(2), x.size(3)};
  const Pair kernel = {weight.size(2), weight.size(3)};
  expect_pair(op, "kernel size", kernel, 1);
  return {weight.size(1) * groups, weight.size(0), groups, image, kernel, stride, dilation};
}

void expect_channels(std::string_view op, const ValueType& x, const ValueType& weight,
                     int64_t channels) {
  if (x.size(1) != channels) {
    fail(op, "input {} has {} channels, weight {} expects {}", to_string(x.shape()), x.size(1),
         to_string(weight.shape()), channels);
  }
}

struct Conv2d final : ProductOp {
  explicit Conv2d(const Conv2dOptions& chosen = {}) : ProductOp("conv2d"), options(chosen) {}
  void fields(Fields& field) override {
    field("stride", options.stride);
    field("pad_before", options.padding.before);
    field("pad_after", options.padding.after);
    field("dilation", options.dilation);
    field("groups", options.groups);
  }

  Sizes sizes(const ValueType& x, const ValueType& weight) const override {
    ConvGeometry g =
        common_geometry(name(), x, weight, options.stride, options.dilation, options.groups);
    expect_channels(name(), x, weight, g.in_channels);
    g.pad_begin = options.padding.before;
    g.pad_end = options.padding.after;
    for (const Pair padding : {g.pad_begin, g.pad_end}) expect_pair(name(), "padding", padding, 0);
    if (g.padded().h < g.reach().h || g.padded().w < g.reach().w) {
      refuse("input {} is, with its padding, smaller than the kernel of weight {}",
             to_string(x.shape()), to_string(weight.shape()));
    }
    return {g, x.size(0), g.output_shape(x.size(0)), 1};
  }

  Tensor float_sums(const Sizes& sizes, const Tensor& x, const Tensor& weight) const override {
    return kernels::conv_forward(sizes.geometry, x, weight);
  }
  Tensor input_gradient(const Sizes& sizes, const Tensor& grad,
                        const Tensor& weight) const override {
    return kernels::conv_input_gradient(sizes.geometry, grad, weight);
  }
  Tensor weight_gradient(const Sizes& sizes, const Tensor& x, const Tensor& grad) const override {
    // A coded input would keep its floats until the tape is freed.
    const auto coded = Coded::of(x);
    return kernels::conv_weight_gradient(sizes.geometry, coded ? coded->compute() : x, grad);
  }

  Conv2dOptions options;
};

// Whether a transposed convolution is the input gradient of a plain one that pads no further than
// its kernel reaches.
bool is_regular(const ConvGeometry& g, const ConvTranspose2dOptions& options) {
  return options.padding.h < g.reach().h && options.padding.w < g.reach().w &&
         options.output_padding.h < g.stride.h && options.output_padding.w < g.stride.w;
}

Pair transposed_size(const ConvGeometry& g, const ConvTranspose2dOptions& options,
                     const ValueType& x, const ValueType& weight) {
  Pair size;
  for (int64_t Pair::*axis : {&Pair::h, &Pair::w}) {
    size.*axis = (g.input.*axis - 1) * g.stride.*axis + g.reach().*axis -
                 2 * options.padding.*axis + options.output_padding.*axis;
    if (size.*axis < 1) {
      fail("conv_transpose2d", "the padding leaves no output from input {} and weight {}",
           to_string(x.shape()), to_string(weight.shape()));
    }
  }
  return size;
}

// The input gradient of the convolution in `Sizes::geometry`, so the three passes trade places.
struct ConvTranspose2d final : ProductOp {
  explicit ConvTranspose2d(const ConvTranspose2dOptions& chosen = {})
      : ProductOp("conv_transpose2d"), options(chosen) {}
  void fields(Fields& field) override {
    field("stride", options.stride);
    field("padding", options.padding);
    field("output_padding", options.output_padding);
    field("dilation", options.dilation);
    field("groups", options.groups);
  }

  Sizes sizes(const ValueType& x, const ValueType& weight) const override {
    ConvGeometry g =
        common_geometry(name(), x, weight, options.stride, options.dilation, options.groups);
    expect_channels(name(), x, weight, g.out_channels);
    g.pad_begin = g.pad_end = options.padding;
    expect_pair(name(), "padding", options.padding, 0);
    expect_pair(name(), "output padding", options.output_padding, 0);
    g.input = transposed_size(g, options, x, weight);
    if (!is_regular(g, options)) refuse("the padding exceeds the kernel or the stride");
    return {g, x.size(0), g.input_shape(x.size(0)), 1, true};
  }

  Tensor float_sums(const Sizes& sizes, const Tensor& x, const Tensor& weight) const override {
    return kernels::conv_input_gradient(sizes.geometry, x, weight);
  }
  Tensor input_gradient(const Sizes& sizes, const Tensor& grad,
                        const Tensor& weight) const override {
    return kernels::conv_forward(sizes.geometry, grad, weight);
  }
  Tensor weight_gradient(const Sizes& sizes, const Tensor& x, const Tensor& grad) const override {
    return kernels::conv_weight_gradient(sizes.geometry, grad, x);
  }

  ConvTranspose2dOptions options;
};

Padding same_padding(const ConvGeometry& g) {
  Padding padding;
  for (int64_t Pair::*axis : {&Pair::h, &Pair::w}) {
    const int64_t last_window = (ceil_div(g.input.*axis, g.stride.*axis) - 1) * g.stride.*axis;
    const int64_t total = std::max<int64_t>(last_window + g.reach().*axis - g.input.*axis, 0);
    padding.before.*axis = total / 2;
    padding.after.*axis = total - total / 2;
  }
  return padding;
}

}  // namespace

Tensor conv2d(const Tensor& x, const Tensor& weight, const Tensor& bias,
              const Conv2dOptions& options) {
  const ConvGeometry g =
      common_geometry("conv2d", x, weight, options.stride, options.dilation, options.groups);
  Conv2dOptions plain = options;
  if (options.padding.automatic) plain.padding = same_padding(g);
  if (options.padding_mode == PaddingMode::Zeros) return call<Conv2d>({x, weight, bias}, plain);
  const auto [before, after, automatic] = std::exchange(plain.padding, 0);
  expect_channels("conv2d", x, weight, g.in_channels);
  expect_pair("conv2d", "padding", before, 0);
  expect_pair("conv2d", "padding", after, 0);
  const Tensor padded = pad(x, {before.w, after.w, before.h, after.h}, {options.padding_mode});
  return call<Conv2d>({padded, weight, bias}, plain);
}

Tensor conv1d(const Tensor& x, const Tensor& weight, const Tensor& bias,
              const Conv1dOptions& options) {
  expect_rank("conv1d", "input", x, 3, "[N, C, L]");
  expect_rank("conv1d", "weight", weight, 3, "[out, in, size]");
  expect_pair("conv1d", "number of groups", options.groups, 1);
  expect_channels("conv1d", x, weight, weight.size(1) * options.groups);
  expect_pair("conv1d", "stride", options.stride, 1);
  expect_pair("conv1d", "dilation", options.dilation, 1);
  expect_optional("conv1d", "bias", bias, {weight.size(0)});
  Padding padding = options.padding;
  padding.before.h = padding.after.h = 0;
  expect_pair("conv1d", "padding", {padding.before.w, padding.after.w}, 0);
  if (!padding.automatic &&
      x.size(2) + padding.before.w + padding.after.w <= (weight.size(2) - 1) * options.dilation) {
    fail("conv1d", "input {} is, with its padding, shorter than the kernel of weight {}",
         to_string(x.shape()), to_string(weight.shape()));
  }
  const Conv2dOptions rows{{1, options.stride}, padding,      {1, options.dilation},
                           options.groups,      options.bias, options.padding_mode};
  // One by one: compilers differ in the order of arguments, and it names the graph's values.
  const Tensor kernel = unsqueeze(weight, 2);
  const Tensor image = conv2d(unsqueeze(x, 2), kernel, bias, rows);
  Tensor y = squeeze(image, 2);
  impl(y).as_image = image;
  return y;
}

Tensor conv_transpose2d(const Tensor& x, const Tensor& weight, const Tensor& bias,
                        const ConvTranspose2dOptions& options) {
  constexpr std::string_view kOp = "conv_transpose2d";
  const ConvGeometry g =
      common_geometry(kOp, x, weight, options.stride, options.dilation, options.groups);
  if (is_regular(g, options)) return call<ConvTranspose2d>({x, weight, bias}, options);

  const auto [top, left] = options.padding;
  const auto [below, right] = options.output_padding;
  expect_pair(kOp, "padding", options.padding, 0);
  expect_optional(kOp, "bias", bias, {g.in_channels});
  if (below < 0 || right < 0 || below >= std::max(g.stride.h, g.dilation.h) ||
      right >= std::max(g.stride.w, g.dilation.w)) {
    fail(kOp, "the output padding [{}, {}] must be below the stride or the dilation", below, right);
  }
  transposed_size(g, options, x, weight);
  ConvTranspose2dOptions whole = options;
  whole.padding = whole.output_padding = 0;
  const Tensor y =
      pad(call<ConvTranspose2d>({x, weight, {}}, whole), {-left, right - left, -top, below - top});
  return bias.defined() ? y + reshape(bias, {-1, 1, 1}) : y;
}

void detail::list_conv_ops(OpTable& table) {
  table.add<Conv2d>(3);
  table.add<ConvTranspose2d>(3);
}

}  // namespace stepgrad
