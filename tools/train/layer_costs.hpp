#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <stepgrad/nn/data.hpp>
#include <stepgrad/nn/layer.hpp>

#include "core/packed_size.hpp"

// How much each layer's rounding moves a model's outputs; docs/report.md has the method.
namespace train {

/// What to measure on. A bounded number of the samples is used, and none of their targets.
struct CostSamples {
  std::shared_ptr<const stepgrad::nn::Dataset> samples;
  bool classifier = false;  ///< Whether the model's one output is logits [N, classes].
  /// The model's arguments from a batch's `input`, if that is not the only one.
  std::function<stepgrad::Tensors(const stepgrad::Tensor&)> arguments = {};
};

/// What one quanter costs.
struct QuanterCost {
  int bits = 0;      ///< 0 where there is no quanter.
  double share = 0;  ///< Of the squared error that all quanters cause, from 0 to 1.
};

/// A product, or any other layer with a quanter.
struct LayerCost {
  std::string layer;
  int64_t weights = 0;  ///< How many it has; 0 for a layer that only quantizes a value.
  QuanterCost weight = {};
  QuanterCost input = {};  ///< Products that share a quanter divide its share among them.
  /// Estimates for this layer's rounding alone.
  double snr_db = 0;  ///< Of the outputs, or of a classifier's leads over the runner-up.
  std::optional<double> changed_answers = {};  ///< In percent, for a classifier.

  double share() const { return weight.share + input.share; }
  /// What its weight's codes take at that width.
  int64_t bytes_at(int bits) const { return stepgrad::detail::packed_size(weights, bits); }
};

/// What the errors are measured against.
enum class Baseline : uint8_t {
  FloatModel,  ///< The model with its quanters off, which is only good before training.
  AsTrained,   ///< The quantized model, to which more noise of the same size is added.
};

struct LayerCosts {
  Baseline baseline = Baseline::FloatModel;
  int64_t samples = 0;
  std::vector<LayerCost> layers = {};  ///< The costliest first.
  /// The same estimates for all layers together.
  double snr_db = 0;
  std::optional<double> changed_answers = {};
};

/// Measures a prepared and calibrated model that is not yet converted. It runs on the calling rank
/// alone, and changes neither the model nor the random state. `errors_left` has, by layer, the
/// share of its weight's squared error that counts.
LayerCosts measure_costs(stepgrad::nn::Layer& net, Baseline baseline, const CostSamples& data,
                         const std::map<std::string, double>& errors_left = {});

}  // namespace train
