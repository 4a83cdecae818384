#include "autograd/product_op.hpp"

#include <stepgrad/autograd/math.hpp>

#include "autograd/fusion.hpp"
#include "core/kernels/layout.hpp"

namespace stepgrad::detail {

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
  const auto checked = std::make_shared<const Sizes>(sizes(x_type, weight_type));
  const int axis = checked->channel_axis;
  context.state = checked;
  context.save({context.needs(1) ? x : Tensor(), context.needs(0) ? weight : Tensor()});

  Epilogue scaling{.shift = floats_of(inputs[2])};
  if (!sums_exactly(*checked, x_type, weight_type))
    return Fused::affine(float_sums(*checked, x, weight), axis, std::move(scaling));
  const auto input = Coded::of(x);
  const auto weights = Coded::of(weight);
  const Order order = innermost(axis, x.rank());
  const Tensor sums = empty(checked->output, DType::Float32, order);
  const Tensor codes = kernels::to_order(input->codes, order);
  // The epilogue waits for the ops that may still join it, and backward needs the sums.
  pack_weight(*checked, input->grid, *weights)
      ->run({bytes(codes), checked->images, mutable_data(sums)}, {});
  scaling.scale = multipliers(*checked, input->grid, weights->grid);
  return Fused::affine(sums, axis, std::move(scaling));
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
