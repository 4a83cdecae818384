#include "train/metrics.hpp"

#include <fmt/format.h>

#include <algorithm>

#include <stepgrad/core/distributed.hpp>
#include <stepgrad/nn/normalization.hpp>

using namespace stepgrad;

namespace train {

std::string to_json(const Metrics& metrics) {
  std::string members;
  for (const auto& [name, number] : metrics)
    members += fmt::format("{}\n  \"{}\": {}", members.empty() ? "" : ",", name, number);
  return "{" + members + "\n}\n";
}

float median(std::vector<float> values) {
  std::ranges::sort(values);
  return (values[values.size() / 2] + values[(values.size() - 1) / 2]) / 2;
}

Metrics exchange_metrics(nn::Layer& net, const History& history) {
  if (distributed::size() == 1 || history.exchange_milliseconds.empty()) return {};
  int64_t floats = 0;
  // Each gradient is sent with a flag that says whether there was one.
  for (const Tensor& parameter : net.parameters()) {
    if (parameter.requires_grad()) floats += parameter.numel() + 1;
  }
  for (const auto& entry : net.named_layers()) {
    const auto* norm = dynamic_cast<const nn::BatchNorm*>(entry.second);
    if (norm != nullptr && norm->running_mean.defined() && norm->uses_batch_statistics() &&
        !norm->synchronized()) {
      floats += norm->running_mean.numel() + norm->running_var.numel();
    }
  }
  return {{"ranks", std::to_string(distributed::size())},
          {"all_reduce_bytes", std::to_string(floats * sizeof(float))},
          {"all_reduce_ms", fmt::format("{:.4f}", median(history.exchange_milliseconds))}};
}

}  // namespace train
