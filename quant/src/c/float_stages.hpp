#pragma once

#include "c/program.hpp"

// The float arithmetic at a model's two ends, which model_encode and model_decode carry out.
namespace stepgrad::quant::c {

/// The stages of a scale and a shift along `axis` of a value of that shape; either may be empty.
std::vector<FloatStage> scaling_stages(const Epilogue& scaling, const Shape& shape, int axis);

/// The stages of a node with one varying operand, if it only scales, shifts or clamps that.
std::optional<std::vector<FloatStage>> stages_of(const Plan& plan, int node);

/// The stages of parts that are concatenated along `axis`; `places` give their shapes.
std::vector<FloatStage> concatenated(std::vector<std::vector<FloatStage>> parts,
                                     const Tensors& places, int axis);

/// Whether no stage overflows on values of that shape and of magnitudes up to `largest`.
bool stays_finite(const std::vector<FloatStage>& stages, const Shape& shape, float largest);

/// What the stages make of `x`, which has their shape or a batch of it.
Tensor through(const std::vector<FloatStage>& stages, Tensor x);

}  // namespace stepgrad::quant::c
