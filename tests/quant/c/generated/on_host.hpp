#pragma once

#include "quant/c/generated/device_net.hpp"

namespace stepgrad::testing {

/// A model with quanters at its products alone, as `prepare` puts them, calibrated and frozen.
quant::Model prepared(nn::Layer& model, const Shape& sample, const quant::Config& config);

/// Compiles C99 sources in a folder without warnings, under the sanitizers, and runs the program.
Verdict compiles_and_runs(const Scratch& folder, const std::string& sources);

/// Whether the model's generated C gives the engine's bits for these inputs.
Verdict runs_exactly(const quant::Model& model, const Tensor& inputs);

/// The kernel of each step of its generated C, between the encoding and the decoding.
std::vector<std::string> c_kernels(const quant::Model& model);

}  // namespace stepgrad::testing
