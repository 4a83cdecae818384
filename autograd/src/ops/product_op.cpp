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
  PlainConv conv = {};  // Only if there are kernels for rounded gradients.
};

// A depthwise layer is bound by memory, so it only reads and writes fewer bytes.
bool has_rounded_gradients(const ProductSizes& sizes, const PlainConv& conv) {
  if (sizes.transposed || sizes.images == 0) return false;
  if (sizes.geometry.groups > 1) return kernels::depthwise::suits(sizes.geometry);
  return conv.levels.dtype() == DType::Int8 && kernels::rounded::pays(conv.spec, sizes.images);
}

Tensors rounded_gradients(const Context& context, const Kept& kept, const Tensor& grad) {
  using namespace kernels;
  const auto& [sizes, conv] = kept;
  const ConvGeometry& g = sizes.geometry;
  const Order order = innermost(sizes.channel_axis, grad.rank());
  const Held held = Held::of(grad, order);
  const Numbers dy = held.elements();
  Tensors grads(3);
  if (context.needs(1)) {
    const Held x = Held::of(context.saved(0), order);
    const Tensor dw = g.groups > 1
                          ? depthwise::weight_gradient(g, sizes.images, x.elements(), dy)
                          : rounded::weight_gradient(conv.spec, sizes.images, x.elements(), dy);
    grads[1] = kernels::reshape(dw, context.shape(1));
  }
  if (context.needs(0)) {
    const Tensor weight = context.saved(1);
    const Tensor dx = empty(context.shape(0), context.edges[0].gradient_dtype(), order);
    if (g.groups > 1) {
      depthwise::input_gradient(g, sizes.images, dy, data(depthwise::taps_of(weight)),
                                Results::in(dx));
    } else {
      rounded::input_gradient(conv.spec, sizes.images, dy, conv.levels,
                              multipliers(sizes, 1, Coded::of(weight)->grid), Results::in(dx));
    }
    grads[0] = as_gradient(dx);
  }
  if (context.needs(2)) {
    const int64_t pixels = grad.numel() / sizes.channels();
    const Tensor means = tensor(channel_moments(dy, pixels, sizes.channels()).mean);
    grads[2] = kernels::cast(means, DType::Float32) * static_cast<double>(pixels);
  }
  return grads;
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
  context.reads_rounded = has_rounded_gradients(checked, conv);
  if (context.reads_rounded) kept->conv = std::move(conv);
  scaling.scale = multipliers(checked, *data(input->grid.scales), weights->grid);
  return Fused::affine(sums, axis, std::move(scaling));
}

Tensors ProductOp::backward(const Context& context, const Tensor& grad) const {
  const Kept& kept = *static_cast<const Kept*>(context.state.get());
  if (context.reads_rounded && gradients_may_round()) return rounded_gradients(context, kept, grad);
  const Sizes& checked = kept.sizes;
  const Order order = innermost(checked.channel_axis, grad.rank());
  const Tensor dy = kernels::to_order(grad, order);
  Tensors grads(3);
  if (context.needs(1)) grads[1] = weight_gradient(checked, context.saved(0), dy);
  if (context.needs(0)) grads[0] = input_gradient(checked, dy, context.saved(1));
  if (context.needs(2))
    grads[2] = dy.rank() == 1 ? dy : sum(dy, Order(order.begin(), order.end() - 1));
  return grads;
}

}  // namespace stepgrad::detail
