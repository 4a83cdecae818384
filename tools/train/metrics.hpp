#pragma once

#include <string>
#include <vector>

#include <stepgrad/nn/layer.hpp>

#include "train/history.hpp"

namespace train {

/// Numbers under plain names, each already spelled as JSON.
using Metrics = std::vector<std::pair<std::string, std::string>>;

/// The content of metrics.json, in the order given.
std::string to_json(const Metrics& metrics);

/// The median of at least one value.
float median(std::vector<float> values);

/// What averaging the gradients cost in a step; nothing unless several ranks have trained.
Metrics exchange_metrics(stepgrad::nn::Layer& net, const History& history);

}  // namespace train
