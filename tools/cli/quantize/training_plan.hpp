#pragma once

#include <stepgrad/quant/graph_layer.hpp>

#include "cli/quantize/quantize.hpp"

namespace commands {

/// The samples that a float model can be trained on at once in about a gigabyte, up to 32.
int64_t fitting_batch_size(stepgrad::quant::GraphLayer& net);

/// The width that decides the default rate: the narrowest, or the mean that --max-bytes allows.
int bits_for_rate(const QuantizeOptions& options, const WidthTable& widths,
                  const stepgrad::quant::Model& float_model);

/// The trainer's options: the flags, defaults that suit a trained model, and all that a resumed run
/// must repeat.
train::Options training_plan(const QuantizeOptions& options,
                             const stepgrad::quant::Model& float_model,
                             const datasets::ModelData& data, int64_t default_batch_size,
                             int rate_bits);

}  // namespace commands
