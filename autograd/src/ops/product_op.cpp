#include "autograd/product_op.hpp"

#include <stepgrad/autograd/math.hpp>

#include "autograd/fusion.hpp"
#include "core/kernels/depthwise.hpp"
#include "core/kernels/layout.hpp"
#include "core/kernels/rounded_conv.hpp"

namespace stepgrad::detail {
namespace {

struct Kept {
  ProductSizes sizes;
  PlainConv conv = {};  // Only if its gradients can be multiplied as bytes.
};

bool has_depthwise_gradients(const ProductSizes& sizes) {
  return !sizes.transposed && sizes.images > 0 && kernels::depthwise::suits(sizes.geometry);
}

bool has_byte_gradients(const ProductSizes& sizes, const PlainConv& conv) {
  return !sizes.transposed && sizes.images > 0 && conv.levels.dtype() == DType::Int8 &&
         kernels::rounded::pays(conv.spec, sizes.images);
}

// These two give the gradients of the input and the weight.

Tensors byte_gradients(const Context& context, const Kept& kept, const Order& order,
                       const kernels::Numbers& dy) {
  const auto& [sizes, conv] = kept;
  Tensors grads(2);
  if (context.needs(1)) {
    const Held x = Held::of(context.saved(0), order);
    grads[1] = kernels::reshape(
        kernels::rounded::weight_gradient(conv.spec, sizes.images, x.elements(), dy),
        context.shape(1));
  }
  if (context.needs(0)) {
    const Tensor dx = empty(context.shape(0), context.edges[0].gradient_dtype(), order);
    kernels::rounded::input_gradient(conv.spec, sizes.images, dy, conv.levels,
                                     multipliers(sizes, 1, Coded::of(context.saved(1))->grid),
                                     kernels::Results::in(dx));
    grads[0] = as_gradient(dx);
  }
  return grads;
}

Tensors depthwise_gradients(const Context& context, const ProductSizes& sizes, const Order& order,
                            const kernels::Numbers& dy) {
  const kernels::ConvGeometry& g = sizes.geometry;
  const Held x = context.needs(1) ? Held::of(context.saved(0), order) : Held();
  const DType dtype = g.groups > 1 ? context.edges[0].gradient_dtype() : DType::Float32;
  const Tensor dx = context.needs(0) ? empty(context.shape(0), dtype, order) : Tensor();
  const Tensor taps = context.needs(0) ? kernels::depthwise::taps_of(context.saved(1)) : Tensor();
  const Tensor dw = kernels::depthwise::gradients(g, sizes.images, x.elements(), dy, data(taps),
                                                  kernels::Results::in(dx));
  return {as_gradient(dx), dw};
}

Tensor bias_gradient(const Held& dy, const Order& order) {
  const Tensor& numbers = dy.numbers;
  if (numbers.dtype() == DType::Float32)
    return numbers.rank() == 1 ? numbers : sum(numbers, Order(order.begin(), order.end() - 1));
  const int64_t channels = numbers.size(order.back());
  const int64_t pixels = numbers.numel() / channels;
  const Tensor means = tensor(kernels::channel_moments(dy.elements(), pixels, channels).mean);
  return kernels::cast(means, DType::Float32) * static_cast<double>(pixels);
}

}  // namespace

ValueType ProductOp::infer(const Types& inputs) const {
  const Sizes checked = sizes(inputs[0], inputs[1]);
  expect_optional(name(), "bias", inputs[2], {checked.channels()});
  return {DType::Float32, checked.output};
}

// Kernels may write the padding out, and run a transposed convolution on its spread-out input.
Traits ProductOp::traits(const Types& inputs) const {
  const Sizes checked = sizes(inputs[0], inputs[1]);
  const kernels::ConvGeometry& g = checked.geometry;
  const auto images = static_cast<double>(checked.images);
  const Pair positions = checked.transposed ? g.input : g.output();
  const double padded = Traits::count({g.padded().h, g.padded().w, g.in_channels});
  const double border = padded - Traits::count({g.input.h, g.input.w, g.in_channels});
  const double lanes = Traits::count({positions.h, positions.w, g.kernel.h, g.kernel.w, g.groups,
                                      Traits::lanes(g.in_channels / g.groups),
                                      Traits::lanes(g.out_channels / g.groups)});
  return {.mixes_samples = false,
          .multiply_accumulates =
              images * Traits::count({g.output().h, g.output().w, inputs[1].numel()}),
          .operations = images * (lanes + Traits::kPerElement * border),
          .scratch_bytes = padded * sizeof(float)};
}

Tensor ProductOp::forward(Context& context, const Tensors& inputs) const {
  const Tensor& x = inputs[0];
  const Tensor& weight = inputs[1];
  const ValueType x_type = x;
  const ValueType weight_type = weight;
  const auto kept = std::make_shared<Kept>(Kept{sizes(x_type, weight_type)});
  const Sizes& checked = kept->sizes;
  const int axis = checked.channel_axis;
  context.state = kept;
  context.save({context.needs(1) ? x : Tensor(), context.needs(0) ? weight : Tensor()});

  Epilogue scaling{.shift = floats_of(inputs[2])};
  if (!sums_exactly(checked, x_type, weight_type))
    return Fused::affine(float_sums(checked, x, weight), axis, std::move(scaling));
  const auto input = Coded::of(x);
  const auto weights = Coded::of(weight);
  PlainConv conv = plain_conv(checked, input->grid, *weights);
  conv.levels = kernels::to_channels_last(conv.levels);
  const auto kernel = kernels::pack(conv.spec, conv.levels);
  const Order order = innermost(axis, x.rank());
  const Tensor sums = empty(checked.output, kernel->sums_dtype(), order);
  const Tensor codes = kernels::to_order(input->codes, order);
  // The epilogue waits for the ops that may still join it, and backward needs the sums.
  kernel->run({bytes(codes), checked.images, kernels::Results::in(sums)}, {});
  if (has_byte_gradients(checked, conv)) kept->conv = std::move(conv);
  context.reads_rounded = kept->conv.levels.defined() || has_depthwise_gradients(checked);
  scaling.scale = multipliers(checked, *data(input->grid.scales), weights->grid);
  return Fused::affine(sums, axis, std::move(scaling));
}

Tensors ProductOp::backward(const Context& context, const Tensor& grad) const {
  const Kept& kept = *static_cast<const Kept*>(context.state.get());
  const Sizes& checked = kept.sizes;
  const Order order = innermost(checked.channel_axis, grad.rank());
  const bool as_bytes = kept.conv.levels.defined() && gradients_may_round();
  const bool depthwise = has_depthwise_gradients(checked);
  const Held dy =
      as_bytes || depthwise ? Held::of(grad, order) : Held{kernels::to_order(grad, order)};
  Tensors grads(2);
  if (as_bytes) {
    grads = byte_gradients(context, kept, order, dy.elements());
  } else if (depthwise) {
    grads = depthwise_gradients(context, checked, order, dy.elements());
  } else {
    if (context.needs(1)) grads[1] = weight_gradient(checked, context.saved(0), dy.numbers);
    if (context.needs(0)) grads[0] = input_gradient(checked, dy.numbers, context.saved(1));
  }
  if (context.needs(2)) grads.push_back(bias_gradient(dy, order));
  return grads;
}

}  // namespace stepgrad::detail
