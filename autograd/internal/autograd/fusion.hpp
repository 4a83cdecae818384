#pragma once

#include <optional>

#include "autograd/op.hpp"
#include "core/kernels/chain.hpp"

namespace stepgrad::detail {

/// The stages of the one chain that is fused, in their order.
enum class Stage : uint8_t { Affine, Norm, Add, Clamp, Pool, Quantize };

/// A value that is still a source and the stages to run over it. An op that can be a stage extends
/// its input's chain instead of computing, and then answers for the whole chain in backward.
class Fused : public Deferred {
 public:
  /// What backward needs of a BatchNorm, per channel and in terms of the source.
  struct Norm {
    std::vector<float> mean;
    std::vector<float> inverse_std;
    std::vector<float> gain;  ///< d output / d input with the statistics held still.
    int64_t count = 0;        ///< Of the values behind each statistic; 0 if those are constants.
    bool synchronized = false;
  };

  /// sums * scale + shift along `channel_axis`, which is innermost: how products end. It outlives
  /// being read, so that a BatchNorm behind it always folds into it.
  static Tensor affine(const Tensor& sums, int channel_axis, const Tensor& scale,
                       const Tensor& shift);

  /// The chain behind `x` if `next` may follow it, else null.
  static std::shared_ptr<const Fused> open_for(const Tensor& x, Stage next);

  /// A copy of the chain behind `inputs[index]` for `next` to fill in, or a new one over its
  /// values. The op's other inputs become further edges.
  static Fused extend(Context& context, const Tensors& inputs, size_t index, Stage next);

  /// Keeps the chain for backward and returns its value, still deferred if fusion is on.
  Tensor finish(Context& context) &&;
  /// Runs a chain that ends in a lattice.
  Tensor codes(DType dtype) const;

  /// Gradients for the source, then weight, bias and two absent ones of a Norm, then the residual.
  /// `sums` receives those for a Quantize stage.
  Tensors backward(const Context& context, const Tensor& grad, kernels::ChainSums& sums) const;
  static Tensors backward(const Context& context, const Tensor& grad);

  Shape shape() const;
  /// The stages with pointers to their operands.
  kernels::Chain chain() const;
  Tensor compute() const override;
  bool persistent() const override { return last == Stage::Affine; }

  Tensor source;
  Order order;
  Tensor scale;
  Tensor shift;
  std::shared_ptr<const Norm> norm;
  Tensor residual;
  kernels::Chain stages;  ///< Only the clamp, the pool and the lattice are set here.
  Stage last = Stage::Affine;
  size_t edges = 1;
};

}  // namespace stepgrad::detail
