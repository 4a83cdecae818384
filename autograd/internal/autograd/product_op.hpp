#pragma once

#include "autograd/integer_product.hpp"
#include "autograd/op.hpp"

namespace stepgrad::detail {

/// An op of (input, weight, bias) that sums products: a convolution or a linear layer. It takes the
/// integer path whenever its operands allow.
class ProductOp : public Op {
 public:
  using Op::Op;
  using Sizes = ProductSizes;

  /// Checks the input and the weight.
  virtual Sizes sizes(const ValueType& x, const ValueType& weight) const = 0;

  ValueType infer(const Types& inputs) const final;
  Traits traits(const Types& inputs) const final;
  Tensor forward(Context& context, const Tensors& inputs) const final;
  Tensors backward(const Context& context, const Tensor& grad) const final;

 protected:
  virtual Tensor float_sums(const Sizes& sizes, const Tensor& x, const Tensor& weight) const = 0;
  virtual Tensor input_gradient(const Sizes& sizes, const Tensor& grad,
                                const Tensor& weight) const = 0;
  virtual Tensor weight_gradient(const Sizes& sizes, const Tensor& x, const Tensor& grad) const = 0;
};

}  // namespace stepgrad::detail
