#pragma once

#include <memory>
#include <string>
#include <utility>

#include <stepgrad/stepgrad.hpp>

/// The five reference models, written with the public API alone.
namespace models {

struct Options {
  stepgrad::Pair image = 28;
  int64_t classes = 10;
  stepgrad::Tensor (*activation)(const stepgrad::Tensor&) = stepgrad::relu;
  int64_t channels = 1;
};

/// "mlp", "convnet", "resnet20", "mobilenet" or "tiny", for images [N, C, H, W].
std::shared_ptr<stepgrad::nn::Layer> make(const std::string& name, const Options& options = {});

/// The paths of a model's first and last layer with weights, which stay at 8 bits.
std::pair<std::string, std::string> outer_layers(const std::string& name);

}  // namespace models
