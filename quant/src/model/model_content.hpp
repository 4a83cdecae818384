#pragma once

#include <stepgrad/quant/model.hpp>

#include "engine/engine.hpp"
#include "model/model_file.hpp"
#include "plan/analysis.hpp"

namespace stepgrad::detail {

/// All that a Model is; nothing in it changes once it is made.
struct ModelContent {
  ModelContent(quant::ModelFile stored, Graph graph);

  quant::ModelFile file;  ///< Its tensors include every constant of the graph.
  quant::Analysis analysis;
  quant::Engine engine;
  std::vector<quant::NodeInfo> nodes;
  std::map<std::string, int> ids;  ///< Of the values, by name.
};

}  // namespace stepgrad::detail
