#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include <stepgrad/quant/model.hpp>

/// What the subcommands of `stepgrad` do, once their flags are parsed.
namespace commands {

using stepgrad::quant::Model;

struct BenchOptions {
  int64_t batch_size = 1;
  double seconds = 1;
  bool json = false;
};

/// Prints the inputs, outputs, metadata, kernels and totals.
void inspect(const Model& model);
/// Prints the accuracy on the test images in a folder of MNIST's form.
void evaluate(const Model& model, const std::string& folder);
/// Runs the model from .npy files to .npy files.
void run(const Model& model, const std::vector<std::string>& inputs,
         const std::vector<std::string>& outputs);
/// Prints the time of a call on random inputs.
void bench(const Model& model, const BenchOptions& options);

}  // namespace commands
