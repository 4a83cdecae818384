#pragma once

#include <stepgrad/quant/graph_layer.hpp>

#include "cli/quantize/sample_stream.hpp"
#include "cli/quantize/widths.hpp"

namespace commands {

/// What the library's passes call to feed the samples to the model. Both must outlive it.
std::function<void()> feeding(stepgrad::quant::GraphLayer& net, const SampleStream& samples);

/// Equalizes a float model, and gives it LSQ+ quanters with fitted ranges for its activations and
/// weights that round to the nearest code. It is left in evaluation mode, ready for `fit_weights`.
void calibrate(stepgrad::quant::GraphLayer& net, const WidthTable& widths,
               const SampleStream& samples);

/// Gives a float model the same quanters without any grid, to receive a calibrated model's state.
void place_blank_quanters(stepgrad::quant::GraphLayer& net, const WidthTable& widths);

}  // namespace commands
