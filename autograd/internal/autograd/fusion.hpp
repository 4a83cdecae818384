#pragma once

#include "autograd/held.hpp"
#include "autograd/op.hpp"
#include "core/kernels/chain.hpp"

namespace stepgrad::detail {

/// A value that is still a source and an epilogue to run over it: a chain. An op that can be a
/// stage extends its input's chain instead of computing, and then answers for all of it in
/// backward.
class Fused : public Deferred {
 public:
  /// What backward needs of a BatchNorm, per channel and in terms of the source.
  struct NormGradient {
    std::vector<float> mean = {};
    std::vector<float> inverse_std = {};
    std::vector<float> gain = {};  ///< d output / d input with the statistics held still.
    int64_t count = 0;  ///< Of the values behind each statistic; 0 if those are constants.
    bool synchronized = false;
  };

  /// A product's sums with its scale and bias along `channel_axis`, which is innermost. This
  /// outlives being read, so that a BatchNorm behind it always folds into it.
  static Tensor affine(const Tensor& sums, int channel_axis, Epilogue scaling);

  /// The chain behind `x` if `next` may follow it, else null.
  static std::shared_ptr<const Fused> open_for(const Tensor& x, Stage next);

  /// A copy of the chain behind `inputs[index]` for `next` to fill in, or a new one over its
  /// values. The op's other inputs become further edges.
  static Fused extend(Context& context, const Tensors& inputs, size_t index, Stage next);

  /// The whole forward of an op of one input whose `join` fills in the stage `next`.
  static Tensor forward(const Op& op, Context& context, const Tensors& inputs, Stage next);

  /// A new chain for the product of `inputs[index]`, channels-last images, and the other input.
  static Fused gated(Context& context, const Tensors& inputs, size_t index);

  /// Keeps the chain for backward and returns its value, still deferred if fusion is on.
  Tensor finish(Context& context) &&;

  /// Gradients for the source, then weight, bias and two absent ones of a Norm, then the residual
  /// or the gate. `sums` receives those for a Quantize stage.
  Tensors backward(const Context& context, const Tensor& grad, kernels::ChainSums& sums) const;
  static Tensors backward(const Context& context, const Tensor& grad);

  /// The floats, or the codes if the epilogue quantizes.
  Tensor compute() const override;
  bool persistent() const override { return epilogue.last == Stage::Affine; }

  Held source;
  Order order;
  Epilogue epilogue;
  Held residual;
  Held gate;  ///< Factors [N, C] for the source, which then has no Norm and no residual.
  std::shared_ptr<const NormGradient> norm;
  size_t edges = 1;
};

}  // namespace stepgrad::detail
