#pragma once

#include <string>
#include <vector>

#include <stepgrad/core/grid.hpp>
#include <stepgrad/nn/layer.hpp>

namespace stepgrad::quant {

/// What one quanter does to its values; a signal-to-noise ratio is infinite where nothing changes.
struct QuanterReport {
  std::string layer;  ///< The path of the layer that it is in.
  std::string slot;   ///< Its name there.
  bool weight = false;
  Format format = {};
  Granularity granularity = {};
  int64_t values = 0;       ///< How many it saw; without any, the measurements below are 0.
  double step = 0;          ///< The mean of its steps.
  double clipped = 0;       ///< The share of values over half a step beyond the grid's ends.
  double snr_db = 0;        ///< Of its output against its input.
  double layer_snr_db = 0;  ///< Of its layer's output against that in the float model.
  int64_t bytes = 0;  ///< Of its grid and, for a weight, the packed codes; 0 if counted above.
  /// How often each value of the format occurs, from the lowest to the highest.
  std::vector<int64_t> histogram = {};
};

/// A layer whose parameters stay in float.
struct FloatLayerReport {
  std::string layer;
  std::string type;
  int64_t bytes = 0;
};

/// How a model is quantized and what that costs.
struct Report {
  std::vector<QuanterReport> quanters;
  std::vector<FloatLayerReport> float_layers;
};

/// Measures a prepared model that is not yet converted on a batch, and changes nothing in it.
Report report(nn::Layer& model, const Tensors& inputs);
/// The same for a model of one input.
Report report(nn::Layer& model, const Tensor& input);

/// The report as a table.
std::string to_string(const Report& report);

}  // namespace stepgrad::quant
