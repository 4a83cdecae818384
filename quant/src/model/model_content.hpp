#pragma once

#include <stepgrad/quant/model.hpp>

#include "engine/engine.hpp"
#include "model/model_file.hpp"
#include "plan/analysis.hpp"

namespace stepgrad::detail {

/// All that a Model is; nothing in it changes once it is made.
struct ModelContent {
  ModelContent(quant::ModelFile stored, Graph graph, int64_t largest_value);

  /// The plan for one sample, or for two if the graph mixes them. It is made with the model unless
  /// that would take long, and then on first use.
  std::shared_ptr<const quant::Plan> plan() const;

  quant::ModelFile file;  ///< Its tensors include every constant of the graph.
  quant::Analysis analysis;
  quant::Engine engine;
  std::vector<quant::NodeInfo> nodes;
  std::map<std::string, int> ids;  ///< Of the values, by name.

 private:
  std::shared_ptr<const quant::Plan> make_plan() const;

  mutable std::mutex mutex_;
  mutable std::shared_ptr<const quant::Plan> plan_;
};

}  // namespace stepgrad::detail
