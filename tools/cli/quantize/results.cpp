#include "cli/quantize/results.hpp"

#include <fmt/format.h>

#include <map>

#include "cli/inspect.hpp"
#include "data/text.hpp"

using namespace stepgrad;

namespace commands {

train::Outcome Results::outcome(Widths widths) const {
  return {.test_samples = test.samples,
          .trained = history.steps() > 0,
          .snr_db = test.snr_db(),
          .float_agreement = test.agreement(),
          .accuracy = test.fit.accuracy(),
          .float_accuracy = test.float_fit.accuracy(),
          .rmse = test.fit.rmse(),
          .float_rmse = test.float_fit.rmse(),
          .weight_bits = widths.weight,
          .act_bits = widths.input,
          .rmse_of_mean = test.fit.rmse() ? std::optional(test.fit.rmse_of_mean()) : std::nullopt};
}

train::Metrics Results::metrics() const {
  train::Metrics metrics;
  const auto add = [&](const char* key, std::optional<double> value) {
    if (value) metrics.emplace_back(key, fmt::format("{:.8g}", *value));
  };
  add("accuracy", test.fit.accuracy());
  add("float_accuracy", test.float_fit.accuracy());
  add("rmse", test.fit.rmse());
  add("float_rmse", test.float_fit.rmse());
  add("float_agreement", test.agreement());
  add("snr_db", test.snr_db());
  metrics.emplace_back("weight_bytes", std::to_string(Totals(kernels).weight_bytes));
  metrics.emplace_back("model_bytes", std::to_string(model_bytes));
  if (history.steps() > 0) add("step_ms", train::median(history.milliseconds));
  return metrics;
}

detail::TextRows Results::table() const {
  const auto percent = [](std::optional<double> x) { return x ? fmt::format("{:.2f}%", *x) : ""; };
  const auto real = [](std::optional<double> x) { return x ? fmt::format("{:.5g}", *x) : ""; };
  detail::TextRows rows = {
      {"accuracy", percent(test.float_fit.accuracy()), percent(test.fit.accuracy())},
      {"RMSE", real(test.float_fit.rmse()), real(test.fit.rmse())},
      {"agreement", "", percent(test.agreement())},
      {"SNR of the outputs", "", fmt::format("{:.1f} dB", test.snr_db())},
      {"bytes of weights", std::to_string(float_weight_bytes),
       std::to_string(Totals(kernels).weight_bytes)},
      {"bytes of the file", "", std::to_string(model_bytes)}};
  std::erase_if(rows, [](const auto& row) { return row[2].empty(); });
  return rows;
}

// Products by name, and other kernels by kind.
std::string Results::left_in_float() const {
  std::vector<std::string> parts;
  std::map<std::string, int> counts;
  for (const quant::KernelInfo& kernel : kernels) {
    if (!kernel.in_float) continue;
    if (!kernel.format.empty())
      parts.push_back(datasets::cited(kernel.layer));
    else
      ++counts[kernel.kernel.substr(kernel.kernel.starts_with("float ") ? 6 : 0)];
  }
  for (const auto& [kind, count] : counts)
    parts.push_back(count == 1 ? kind : fmt::format("{} ({} times)", kind, count));
  return parts.empty() ? "nothing" : datasets::listed(parts, 40);
}

}  // namespace commands
