#pragma once

#include "autograd/integer_product.hpp"
#include "autograd/op.hpp"

namespace stepgrad::detail {

/// An op of (input, weight, bias) that sums products: a convolution or a linear layer. It takes the
/// integer path whenever its operands allow.
class ProductOp : public Op {
 public:
  /// What checked inputs determine.
  struct Sizes {
    kernels::ConvGeometry geometry;
    int64_t images;
    Shape output;
    int channel_axis;  ///< Of the input and the output alike.
    bool transposed = false;
  };

  /// Checks the inputs.
  virtual Sizes sizes(const Tensors& inputs) const = 0;

  Tensor forward(Context& context, const Tensors& inputs) const final;
  Tensors backward(const Context& context, const Tensor& grad) const final;

 protected:
  virtual Tensor float_sums(const Sizes& sizes, const Tensor& x, const Tensor& weight) const = 0;
  virtual Tensor input_gradient(const Sizes& sizes, const Tensor& grad,
                                const Tensor& weight) const = 0;
  virtual Tensor weight_gradient(const Sizes& sizes, const Tensor& x, const Tensor& grad) const = 0;
};

}  // namespace stepgrad::detail
