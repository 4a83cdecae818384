#include "autograd/product_op.hpp"

#include <stepgrad/autograd/math.hpp>

#include "autograd/fusion.hpp"
#include "core/budget.hpp"
#include "core/kernels/layout.hpp"

namespace stepgrad::detail {
namespace {

// Kernels may write the padding out, and run a transposed convolution on its spread-out input.
void account_for(const ProductOp::Sizes& sizes) {
  const kernels::ConvGeometry& g = sizes.geometry;
  const Pair positions = sizes.transposed ? g.input : g.output();
  Budget::expect_buffer({g.padded().h, g.padded().w, g.in_channels, sizeof(float)});
  Budget::spend({sizes.images, positions.h, positions.w, g.kernel.h, g.kernel.w, g.groups,
                 Budget::lanes(g.in_channels / g.groups),
                 Budget::lanes(g.out_channels / g.groups)});
}

}  // namespace

Tensor ProductOp::forward(Context& context, const Tensors& inputs) const {
  const Tensor& x = inputs[0];
  const Tensor& weight = inputs[1];
  const auto checked = std::make_shared<const Sizes>(sizes(inputs));
  const int axis = checked->channel_axis;
  expect_optional(name(), "bias", inputs[2], {checked->output[axis]});
  account_for(*checked);
  context.state = checked;
  context.save({context.needs(1) ? x : Tensor(), context.needs(0) ? weight : Tensor()});

  const auto product = IntegerProduct::plan(checked->geometry, x, weight, checked->transposed);
  if (!product) return Fused::affine(float_sums(*checked, x, weight), axis, {}, inputs[2]);
  const Order order = innermost(axis, x.rank());
  const Tensor sums = empty(checked->output, DType::Float32, order);
  const Tensor codes = kernels::to_order(Coded::of(x)->codes, order);
  product->conv->run(bytes(codes), checked->images, mutable_data(sums));
  return Fused::affine(sums, axis, product->scale, inputs[2]);
}

Tensors ProductOp::backward(const Context& context, const Tensor& grad) const {
  const Sizes& checked = *static_cast<const Sizes*>(context.state.get());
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
