#pragma once

#include <stepgrad/quant/graph_layer.hpp>

#include "cli/quantize/sample_stream.hpp"
#include "cli/quantize/widths.hpp"

// --max-bytes.
namespace commands {

/// Throws, with the least possible size, unless a float model's weights can be made to fit.
void expect_reachable(int64_t max_bytes, const stepgrad::quant::Model& float_model,
                      const WidthTable& widths);

/// Narrows the weights that no --layer-bits names until they fit, and returns the --layer-bits that
/// do the same. The model is left with blank quanters.
std::vector<LayerBits> narrow_to(int64_t max_bytes, const stepgrad::quant::Model& float_model,
                                 stepgrad::quant::GraphLayer& net, WidthTable& widths,
                                 const SampleStream& samples);

}  // namespace commands
