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

/// The most bytes that the codes of a model's weights may take.
struct ByteBudget {
  int64_t max_bytes = 0;
  std::vector<std::string> fixed = {};  ///< The paths of layers that keep their width.
};

/// The width for each layer's weights, up to the prepared one, that harms the outputs least within
/// a budget; the model is not changed.
nn::Named<int> choose_weight_bits(nn::Layer& model, const ByteBudget& budget,
                                  const std::function<void()>& run);

/// Moves the ends of each calibrated activation's range to where they harm the next product least.
void fit_ranges(nn::Layer& model, const std::function<void()>& run);

/// Chooses a calibrated model's weight codes, steps and biases so that each product gives the float
/// model's results, and returns each fitted layer's squared error over that of nearest rounding.
nn::Named<double> fit_weights(nn::Layer& model, const std::function<void()>& run);

}  // namespace stepgrad::quant
