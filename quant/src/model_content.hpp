#pragma once

#include <stepgrad/quant/model.hpp>

#include "analysis.hpp"
#include "engine/engine.hpp"
#include "model_file.hpp"

namespace stepgrad::quant {

/// All that a Model is; nothing in it changes once it is made.
struct Model::Content {
  Content(ModelFile stored, detail::Graph graph);

  ModelFile file;  ///< Its tensors include every constant of the graph.
  Analysis analysis;
  Engine engine;
  std::vector<NodeInfo> nodes;
  std::map<std::string, int> ids;  ///< Of the values, by name.
};

}  // namespace stepgrad::quant
