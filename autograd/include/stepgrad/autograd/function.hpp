#pragma once

#include <functional>
#include <memory>
#include <string>

#include <stepgrad/core/tensor.hpp>

namespace stepgrad {

namespace detail {
class Op;
}

/// A differentiable op of your own: a name and two lambdas, neither of which is recorded.
class Function {
 public:
  /// Computes the output.
  using Forward = std::function<Tensor(const Tensors& inputs)>;
  /// Returns one gradient per input, undefined for none; broadcast axes are summed for you.
  using Backward =
      std::function<Tensors(const Tensors& inputs, const Tensor& output, const Tensor& grad)>;

  Function(std::string name, Forward forward, Backward backward);

  /// Runs the op and records it.
  Tensor operator()(const Tensors& inputs) const;
  /// Runs the op on one input.
  Tensor operator()(const Tensor& x) const { return (*this)(Tensors{x}); }

 private:
  friend void register_op(const Function& function);
  std::shared_ptr<const detail::Op> op_;
};

/// Lets an op with a kernel of its own be traced and loaded, under its name, by this process.
void register_op(const Function& function);

/// How `check_gradients` probes, and how much disagreement it accepts.
struct GradientCheckOptions {
  float eps = 1e-2F;        ///< The step of the central difference; float32 needs a large one.
  float tolerance = 1e-2F;  ///< Relative to the largest gradient of the same tensor.
  uint64_t seed = 0;        ///< Of the random upstream gradient.
};

/// Throws unless backward through `compute()` matches finite differences for all of `leaves`.
void check_gradients(const std::function<Tensor()>& compute, const Tensors& leaves,
                     const GradientCheckOptions& options = {});

}  // namespace stepgrad
