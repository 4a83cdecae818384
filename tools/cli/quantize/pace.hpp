#pragma once

#include <stepgrad/quant/graph_layer.hpp>

#include "cli/quantize/widths.hpp"
#include "train/trainer.hpp"

// How fast each part of a fitted model learns. Such a model is near its best already, so all that
// moves without need only shakes its codes.
namespace commands {

/// The rate that suits weights of so many bits, whose root mean square is 0.1.
double default_rate(int bits);

/// Sets each parameter's pace in the model and the plan. `bits` is the width that the plan's rate
/// is meant for.
void set_paces(stepgrad::quant::GraphLayer& net, const WidthTable& widths, int bits,
               train::Options& plan);

/// Freezes the quanters that should not learn.
void freeze_fitted_grids(stepgrad::quant::GraphLayer& net);

/// For after each update: holds weights of few bits on their frozen grids near the end of training.
std::function<void(double progress)> settling_of_codes(stepgrad::quant::GraphLayer& net);

}  // namespace commands
