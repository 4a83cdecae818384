#include "train/metrics.hpp"

#include <fmt/format.h>

#include <algorithm>

#include <stepgrad/core/distributed.hpp>

#include "nn/averaged_floats.hpp"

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
  const int64_t floats = detail::averaged_floats(net);
  return {{"ranks", std::to_string(distributed::size())},
          {"all_reduce_bytes", std::to_string(floats * sizeof(float))},
          {"all_reduce_ms", fmt::format("{:.4f}", median(history.exchange_milliseconds))}};
}

}  // namespace train
