#pragma once

#include "import/builder.hpp"

// Formulas that exporters spell out. Each rule gives a better value for a call, or nothing.
namespace stepgrad::quant::importing {

/// ReLU, ReLU6 or hardsigmoid from a clamp, a minimum or a maximum.
Tensor clamped(const Call& call);
/// Swish, hardswish or GELU from a value times its gate, and hardsigmoid from a ReLU6.
Tensor gated(const Call& call);
/// x * (1 / sqrt(v)), perhaps with a gain beside the root, as the division that other norms have.
/// That keeps the statistics in float; as products and tables they would all be quantized.
Tensor normalized(const Call& call);

}  // namespace stepgrad::quant::importing
