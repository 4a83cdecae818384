#pragma once

#include <utility>
#include <vector>

#include <stepgrad/nn/layer.hpp>

namespace train {

/// While this lives, a model is in evaluation mode. Then each layer gets back the mode that it had.
class EvaluationMode {
 public:
  explicit EvaluationMode(stepgrad::nn::Layer& net) {
    for (const auto& entry : net.named_layers())
      modes_.emplace_back(entry.second, entry.second->training());
    net.eval();
  }
  EvaluationMode(const EvaluationMode&) = delete;
  EvaluationMode& operator=(const EvaluationMode&) = delete;
  ~EvaluationMode() {
    for (const auto& [layer, training] : modes_) layer->train(training);  // Parents come first.
  }

 private:
  std::vector<std::pair<stepgrad::nn::Layer*, bool>> modes_;
};

}  // namespace train
