#pragma once

#include <optional>
#include <set>
#include <string>

#include "train/layer_costs.hpp"

namespace train {

/// What to try next, if anything.
struct Advice {
  std::string text = {};
  std::string flags = {};    ///< To add to the command, quoted for a shell; empty for no change.
  std::string warning = {};  ///< If the model is too damaged to be used.
};

/// How the saved model did on the test samples, in the units of metrics.json.
struct Outcome {
  int64_t test_samples = 0;
  bool trained = false;
  double snr_db = 0;
  std::optional<double> float_agreement = {};
  std::optional<double> accuracy = {};
  std::optional<double> float_accuracy = {};
  std::optional<double> rmse = {};
  std::optional<double> float_rmse = {};
  int weight_bits = 8;  ///< What --weight-bits was; `act_bits` likewise.
  int act_bits = 8;
  std::optional<double> rmse_of_mean = {};  ///< Of always answering with the targets' mean.
  int64_t max_bytes = 0;                    ///< What --max-bytes was, or 0.
  std::set<std::string> narrowed = {};      ///< The layers from which it took bits.
};

/// For `stepgrad quantize`, from costs against the float model: `--layer-bits` if a few layers
/// cause the error, and else `--weight-bits` or `--act-bits`.
Advice advise_layer_bits(const LayerCosts& costs, const Outcome& outcome);

/// For `mnist_qat`, from costs as trained: `--weight-bits` or `--act-bits`.
Advice advise_widths(const LayerCosts& costs);

}  // namespace train
