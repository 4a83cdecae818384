#pragma once

#include <string>
#include <vector>

#include "cli/quantize/widths.hpp"
#include "data/for_model/model_data.hpp"
#include "train/trainer.hpp"

namespace commands {

/// The flags of `stepgrad quantize`.
struct QuantizeOptions {
  datasets::Request request;
  Widths widths = {};
  std::vector<LayerBits> layer_bits;
  int64_t max_bytes = 0;  ///< Of the weights; 0 for no limit.
  /// A `batch_size` or an `lr` of 0 is chosen to suit the model.
  train::Options training = {.epochs = 0, .batch_size = 0};
  int threads = 0;
  std::vector<std::string> command;  ///< The words that started the program.

  bool trains() const { return training.epochs > 0 || training.max_steps > 0; }
};

/// Takes a float model to the files in --out, as docs/quantize.md describes.
void quantize(const std::string& model, const QuantizeOptions& options);

}  // namespace commands
