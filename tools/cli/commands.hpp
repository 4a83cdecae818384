#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include <stepgrad/quant/model.hpp>

#include "cli/given_model.hpp"

/// What the subcommands of `stepgrad` do, once their flags are parsed.
namespace commands {

using stepgrad::quant::Model;

struct RunOptions {
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  /// How to read pictures and datasets. Its `data`, if any, is a dataset in place of `inputs`.
  datasets::Request request;
};

struct BenchOptions {
  int64_t batch_size = 1;
  double seconds = 1;
  bool json = false;
};

struct CExportOptions {
  std::string prefix = "model";
  int64_t test_samples = 0;
  datasets::Request request = {};  ///< Where they come from; without `data` they are made up.
};

/// Prints the inputs, outputs, metadata, kernels and totals, and the steps of generated C.
void inspect(const Model& model);
/// Prints the accuracy or the error on a dataset's test samples.
void evaluate(const GivenModel& model, const datasets::Request& request);
/// Whether `run` has a line to print for each sample, or needs files to write.
bool has_printable_answers(const GivenModel& model);
/// Runs the model on .npy files, pictures or datasets. Without outputs to write, it prints the
/// classes or the values.
void run(GivenModel& model, const RunOptions& options);
/// Writes generated C, and prints the memory that it needs.
void export_c(const GivenModel& given, const std::string& path, const CExportOptions& options);
/// Prints the time of a call on random inputs.
void bench(const Model& model, const BenchOptions& options);

}  // namespace commands
