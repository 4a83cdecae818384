#pragma once

#include <functional>
#include <string>
#include <vector>

#include <stepgrad/quant/graph_layer.hpp>

// Passes that bring a quantized model nearer to its float form without training, in the order of
// their use; docs/fitting.md has the methods. Each calls `run` once, to feed batches to the model
// in evaluation mode, and succeeds whole or leaves the model as it was.
namespace stepgrad::quant {

/// How `equalize` divides the differences between channels.
struct EqualizeOptions {
  double strength = 0.5;  ///< From 0, which evens out the weights, to 1, the activations.
};

/// Rescales a float model's inner channels so that they suit one step for each activation.
void equalize(GraphLayer& model, const std::function<void()>& run,
              const EqualizeOptions& options = {});

/// The budget for `choose_weight_bits`.
struct ChooseWeightBitsOptions {
  int64_t max_bytes = 0;               ///< The most that the codes of all weights may take.
  std::vector<std::string> keep = {};  ///< The paths of layers that keep their width.
};

/// The width for each layer's weights, up to the prepared one, that harms the outputs least within
/// a budget; the model is not changed.
nn::Named<int> choose_weight_bits(nn::Layer& model, const std::function<void()>& run,
                                  const ChooseWeightBitsOptions& options);

/// Moves the ends of each calibrated activation's range to where they harm the next product least.
void fit_ranges(nn::Layer& model, const std::function<void()>& run);

/// What `fit_weights` gained on one layer.
struct FittedLayer {
  std::string layer;
  double error_ratio = 1;  ///< The squared error of its results, over that of nearest rounding.
};

/// Chooses a calibrated model's weight codes, steps and biases so that each product gives the float
/// model's results.
std::vector<FittedLayer> fit_weights(nn::Layer& model, const std::function<void()>& run);

}  // namespace stepgrad::quant
