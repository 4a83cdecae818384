#pragma once

#include "core/kernels/integer_conv.hpp"
#include "core/kernels/numbers.hpp"

/// The gradients of an ungrouped integer convolution, on integers too. They round dy stochastically
/// to bytes, with scales that each serve a few hundred pixels. The noise follows from dy itself, so
/// the same operands give the same result. Images are channels-last.
namespace stepgrad::detail::kernels::rounded {

/// Whether their sums fit 32 bits, and they are faster than floats on this CPU.
bool pays(const IntegerConvSpec& spec, int64_t images);

/// `levels` are int8, and `steps` the weight's, one for each output channel.
void input_gradient(const IntegerConvSpec& spec, int64_t images, const Numbers& dy,
                    const Tensor& levels, const std::vector<float>& steps, const Results& dx);
/// `x` is codes, as the spec describes them.
Tensor weight_gradient(const IntegerConvSpec& spec, int64_t images, const Numbers& x,
                       const Numbers& dy);

}  // namespace stepgrad::detail::kernels::rounded
