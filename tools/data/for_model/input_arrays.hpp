#pragma once

#include <functional>
#include <span>

#include "data/for_model/intake.hpp"
#include "data/splits.hpp"

// Arrays as a model's inputs.
namespace datasets {

/// Tells an archive's samples from its targets, also by the names of the model's inputs.
Splits sort_for_model(const Archive& archive, Intake& intake);

/// Calls `visit(values, index of the first sample)` for a few samples at a time, so that no second
/// copy of them all is made.
void visit_values(const stepgrad::Tensor& samples,
                  const std::function<void(std::span<const double>, int64_t)>& visit);

/// The array in a dtype that holds it compactly and casts exactly to `wanted`. It throws for NaN,
/// infinity, and what an integer dtype cannot hold.
stepgrad::Tensor checked_values(const Array& array, stepgrad::DType wanted);

/// Brings an array of samples into an input's shape, or throws with the remedy.
stepgrad::Tensor fitted(const Array& array, const stepgrad::quant::ValueInfo& input,
                        Intake& intake);

}  // namespace datasets
