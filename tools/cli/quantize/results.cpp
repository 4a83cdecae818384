#include "cli/quantize/results.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cstdio>
#include <map>

#include "cli/inspect.hpp"
#include "data/text.hpp"

using namespace stepgrad;

namespace commands {
namespace {

// The numbers that advice rests on.
train::Outcome outcome_of(const Results& results, const QuantizeOptions& options) {
  const Comparison& test = results.test;
  return {.test_samples = test.samples,
          .trained = results.history.steps() > 0,
          .snr_db = test.snr_db(),
          .float_agreement = test.agreement(),
          .accuracy = test.fit.accuracy(),
          .float_accuracy = test.float_fit.accuracy(),
          .rmse = test.fit.rmse(),
          .float_rmse = test.float_fit.rmse(),
          .weight_bits = options.widths.weight,
          .act_bits = options.widths.input,
          .rmse_of_mean = test.fit.rmse() ? std::optional(test.fit.rmse_of_mean()) : std::nullopt,
          .max_bytes = options.max_bytes,
          .narrowed = results.narrowed};
}

// Each row is a name, the float model's value or "", and the quantized model's.
detail::TextRows comparison_table(const Results& results) {
  const Comparison& test = results.test;
  const auto percent = [](std::optional<double> x) { return x ? fmt::format("{:.2f}%", *x) : ""; };
  const auto real = [](std::optional<double> x) { return x ? fmt::format("{:.5g}", *x) : ""; };
  detail::TextRows rows = {
      {"accuracy", percent(test.float_fit.accuracy()), percent(test.fit.accuracy())},
      {"RMSE", real(test.float_fit.rmse()), real(test.fit.rmse())},
      {"agreement", "", percent(test.agreement())},
      {"SNR of the outputs", "", fmt::format("{:.1f} dB", test.snr_db())},
      {"bytes of weights", std::to_string(results.float_weight_bytes),
       std::to_string(Totals(results.kernels).weight_bytes)},
      {"bytes of the file", "", std::to_string(results.model_bytes)}};
  std::erase_if(rows, [](const auto& row) { return row[2].empty(); });
  return rows;
}

// Products by name, and other kernels by kind.
std::string left_in_float(const std::vector<quant::KernelInfo>& kernels) {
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

train::Answers answers_of(const Results& results) {
  const Comparison& test = results.test;
  if (test.answers.empty()) return {};
  const bool labelled = !test.fit.labels().empty();
  // One output for yes or no has two classes.
  const int64_t count = std::max<int64_t>(results.class_count, 2);
  const std::vector<std::string>& names = results.class_names;
  return {.classes = names.empty() ? datasets::class_names({}, count) : names,
          .expected = labelled ? test.fit.labels() : test.float_answers,
          .given = test.answers,
          .labelled = labelled};
}

}  // namespace

train::Summary Results::summary(const std::filesystem::path& float_model,
                                const QuantizeOptions& options) const {
  const std::string weights = options.max_bytes > 0
                                  ? fmt::format("weights in {} bytes", options.max_bytes)
                                  : fmt::format("{}-bit weights", options.widths.weight);
  detail::TextRows rows = {{"left in float", left_in_float(kernels)},
                           {"measured on", fmt::format("{} test samples", test.samples)},
                           {"model file", datasets::printable(model_path.string())}};
  if (training_undone)
    rows.push_back({"training", "undone, as it did not help on samples set aside"});
  if (!chosen_flags.empty()) rows.push_back({"chosen widths", chosen_flags});
  return {.title = fmt::format("{} with {} and {}-bit activations", float_model.filename().string(),
                               weights, options.widths.input),
          .results = rows,
          .command = options.command,
          .comparison = comparison_table(*this),
          .test_curve = test_curve,
          .answers = answers_of(*this),
          .costs = costs,
          .advice = train::advise_layer_bits(costs, outcome_of(*this, options)),
          .kernels = kernels};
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

void print_results(const train::Summary& summary) {
  using enum detail::Align;
  detail::TextRows rows = summary.comparison;
  rows.insert(rows.begin(), {"", "float", "quantized"});
  fmt::print("{}\n{}", detail::text_table(rows, {Left, Right, Right}),
             detail::text_table(summary.results, {Left, Left}));
  std::fflush(stdout);
  const train::Advice& advice = summary.advice;
  if (!advice.warning.empty()) fmt::print(stderr, "{}\n", advice.warning);
  const bool urgent = !advice.warning.empty() || !advice.flags.empty();
  if (urgent && !advice.text.empty())
    fmt::print(stderr, "Advice: {}\n", datasets::printable(advice.text));
  if (!advice.flags.empty()) fmt::print(stderr, "  {}\n", advice.flags);
}

}  // namespace commands
