#include "core/kernels/conv.hpp"

#include "core/kernels/depthwise.hpp"
#include "core/kernels/layout.hpp"
#include "kernels/onednn.hpp"
#include "kernels/winograd.hpp"

namespace stepgrad::detail::kernels {

using onednn::Pass;

namespace {

// oneDNN's AVX2 kernel for a strided 1x1 convolution writes beyond its scratch memory when the
// channels do not fill its vectors. Such a convolution picks its pixels here and runs unstrided.
struct Picked {
  static bool needed(const ConvGeometry& g) {
    const auto ragged = [&](int64_t channels) { return channels / g.groups % 16 != 0; };
    return g.kernel == Pair(1) && g.stride != Pair(1) &&
           (ragged(g.in_channels) || ragged(g.out_channels));
  }

  explicit Picked(const ConvGeometry& g)
      : plain{g.in_channels, g.out_channels, g.groups, g.output()},
        rows(positions(g.input.h, -g.pad_begin.h, g.output().h, g.stride.h)),
        columns(positions(g.input.w, -g.pad_begin.w, g.output().w, g.stride.w)) {}

  Tensor from(const Tensor& x) const { return take(take(x, 2, rows), 3, columns); }

  ConvGeometry plain;
  Shape rows;
  Shape columns;
};

}  // namespace

Tensor conv_forward(const ConvGeometry& geometry, const Tensor& x, const Tensor& weight) {
  if (Picked::needed(geometry)) {
    const Picked picked(geometry);
    return conv_forward(picked.plain, picked.from(x), weight);
  }
  const int64_t images = x.size(0);
  Tensor y = empty(geometry.output_shape(images), DType::Float32, innermost(1, 4));
  if (images == 0) return y;
  const Tensor input = to_channels_last(x);
  if (depthwise::suits(geometry)) {
    const Epilogue none;
    depthwise::forward(geometry, images, data(input), data(depthwise::taps_of(weight)),
                       Chain::over(none, y.shape(), innermost(1, 4), {}, {}), mutable_data(y));
    return y;
  }
  const auto& conv = onednn::convolution(Pass::Forward, geometry, images);
  conv({{DNNL_ARG_SRC, conv.source, bytes(input)},
        {DNNL_ARG_WEIGHTS, conv.weights, onednn::packed(geometry, weight, conv.weights).get()},
        {DNNL_ARG_DST, conv.destination, mutable_bytes(y)}});
  return y;
}

Tensor conv_input_gradient(const ConvGeometry& geometry, const Tensor& grad, const Tensor& weight) {
  if (Picked::needed(geometry)) {
    const Picked picked(geometry);
    const Tensor sparse = conv_input_gradient(picked.plain, grad, weight);
    return to_channels_last(
        take_gradient(take_gradient(sparse, 3, picked.columns, geometry.input.w), 2, picked.rows,
                      geometry.input.h));
  }
  const int64_t images = grad.size(0);
  Tensor dx = empty(geometry.input_shape(images), DType::Float32, innermost(1, 4));
  if (images == 0) return dx;
  const Tensor dy = to_channels_last(grad);
  if (depthwise::suits(geometry)) {
    depthwise::gradients(geometry, images, {}, data(dy), data(depthwise::taps_of(weight)),
                         mutable_data(dx));
  } else if (winograd::suits(geometry, images)) {
    winograd::input_gradient(geometry, images, data(dy), weight, mutable_data(dx));
  } else {
    const auto& conv = onednn::convolution(Pass::InputGradient, geometry, images);
    conv({{DNNL_ARG_DIFF_DST, conv.destination, bytes(dy)},
          {DNNL_ARG_WEIGHTS, conv.weights, onednn::packed(geometry, weight, conv.weights).get()},
          {DNNL_ARG_DIFF_SRC, conv.source, mutable_bytes(dx)}});
  }
  return dx;
}

Tensor conv_weight_gradient(const ConvGeometry& geometry, const Tensor& x, const Tensor& grad) {
  if (Picked::needed(geometry)) {
    const Picked picked(geometry);
    return conv_weight_gradient(picked.plain, picked.from(x), grad);
  }
  const int64_t images = x.size(0);
  if (images == 0) return zeros(geometry.weight_shape());
  const Tensor input = to_channels_last(x);
  const Tensor dy = to_channels_last(grad);
  if (depthwise::suits(geometry))
    return depthwise::gradients(geometry, images, data(input), data(dy), nullptr, {});
  if (winograd::suits(geometry, images))
    return winograd::weight_gradient(geometry, images, data(input), data(dy));
  const auto& conv = onednn::convolution(Pass::WeightGradient, geometry, images);
  const Buffer blocked = allocate(conv.weights.get_size());
  conv({{DNNL_ARG_SRC, conv.source, bytes(input)},
        {DNNL_ARG_DIFF_DST, conv.destination, bytes(dy)},
        {DNNL_ARG_DIFF_WEIGHTS, conv.weights, blocked.get()}});
  Tensor dw = empty(geometry.weight_shape());
  onednn::reorder(conv.weights, blocked.get(), onednn::weights_desc(geometry, dw),
                  mutable_bytes(dw));
  return dw;
}

namespace {

// oneDNN's fast products take row-major matrices and their transposes.
Tensor as_matrices(const Tensor& x) {
  const Order transposed = innermost(x.rank() - 2, x.rank());
  const bool keep = !has_order(x, row_major(x.rank())) && has_order(x, transposed);
  return to_order(x, keep ? transposed : row_major(x.rank()));
}

}  // namespace

Tensor matmul(const Tensor& a, const Tensor& b) {
  Shape shape = a.shape();
  for (int axis = 0; axis < a.rank() - 2; ++axis) {
    if (shape[axis] == 1) shape[axis] = b.size(axis);
  }
  shape.back() = b.size(-1);
  if (a.numel() == 0 || b.numel() == 0) return zeros(shape);
  const Tensor left = as_matrices(a);
  const Tensor right = as_matrices(b);
  Tensor product = empty(shape);
  const auto& multiply = onednn::matmul(left, right, product);
  multiply({{DNNL_ARG_SRC, multiply.source, bytes(left)},
            {DNNL_ARG_WEIGHTS, multiply.weights, bytes(right)},
            {DNNL_ARG_DST, multiply.destination, mutable_bytes(product)}});
  return product;
}

}  // namespace stepgrad::detail::kernels
