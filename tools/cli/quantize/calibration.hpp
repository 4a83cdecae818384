#pragma once

#include <stepgrad/quant/graph_layer.hpp>

#include "cli/quantize/sample_stream.hpp"
#include "cli/quantize/widths.hpp"

namespace commands {

/// Quantizes a float model without training. It is left in evaluation mode, with LSQ+ quanters on
/// the grids that were found, so it can be converted as it is, or trained on from there.
void calibrate(stepgrad::quant::GraphLayer& net, const WidthTable& widths,
               const SampleStream& samples);

/// Gives a float model the same quanters without any grid, to receive a calibrated model's state.
void place_blank_quanters(stepgrad::quant::GraphLayer& net, const WidthTable& widths);

}  // namespace commands
