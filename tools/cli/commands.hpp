#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include <stepgrad/quant/model.hpp>

#include "data/options.hpp"

/// What the subcommands of `stepgrad` do, once their flags are parsed.
namespace commands {

using stepgrad::quant::Model;

struct RunOptions {
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  bool invert = false;
  bool transpose = false;
};

struct BenchOptions {
  int64_t batch_size = 1;
  double seconds = 1;
  bool json = false;
};

/// The classes of a model whose one output is float32 logits [N, classes], of at least two; 0
/// for any other.
int64_t class_count(const Model& model);

/// Whether a model's one output is one float32 number for each sample.
bool gives_one_value(const Model& model);

/// Prints the inputs, outputs, metadata, kernels and totals.
void inspect(const Model& model);
/// Prints the accuracy on a dataset's test images.
void evaluate(const Model& model, const std::string& data, datasets::Options options);
/// Runs the model on .npy files or pictures. Without outputs to write, it prints the classes,
/// or the one value.
void run(const Model& model, const RunOptions& options);
/// Prints the time of a call on random inputs.
void bench(const Model& model, const BenchOptions& options);

}  // namespace commands
