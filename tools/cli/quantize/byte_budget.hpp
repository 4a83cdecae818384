#pragma once

#include <stepgrad/quant/model.hpp>

#include "cli/quantize/sample_stream.hpp"
#include "cli/quantize/widths.hpp"

// --max-bytes.
namespace commands {

/// Throws, with the least possible size, unless a float model's weights can be made to fit.
void expect_reachable(int64_t max_bytes, const stepgrad::quant::Model& float_model,
                      const WidthTable& widths);

/// Narrows the weights that no --layer-bits names until they fit, and returns the --layer-bits that
/// do the same.
std::vector<LayerBits> narrow_to(int64_t max_bytes, const stepgrad::quant::Model& float_model,
                                 WidthTable& widths, const SampleStream& samples);

}  // namespace commands
