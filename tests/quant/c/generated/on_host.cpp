#include "quant/c/generated/on_host.hpp"

#include <fmt/format.h>

#include <cstdlib>

#include "support/read_file.hpp"

namespace stepgrad::testing {

quant::Model prepared(nn::Layer& model, const Shape& sample, const quant::Config& config) {
  quant::prepare(model, config);
  quant::calibrate(model, [&] { model(samples(4, sample)); });
  quant::convert(model);
  return quant::freeze(model, samples(1, sample));
}

Verdict compiles_and_runs(const Scratch& folder, const std::string& sources) {
  const std::string command = fmt::format(
      "cd '{}' && cc -std=c99 -pedantic -Wall -Wextra -Werror -O0 -I. "
      "-fsanitize=address,undefined -fno-sanitize-recover=all {} -o program >log 2>&1 && "
      "./program >log 2>&1",
      (folder / "").string(), sources);
  if (std::system(command.c_str()) == 0) return {};  // NOLINT(bugprone-command-processor)
  return {"it failed: " + read_file(folder / "log").substr(0, 2000)};
}

Verdict runs_exactly(const quant::Model& model, const Tensor& inputs) {
  const Scratch folder;
  model.export_c(folder / "model.c", {.test_inputs = inputs});
  return compiles_and_runs(folder, "model.c '" STEPGRAD_SOURCE_DIR "/tests/quant/c/harness.c'");
}

std::vector<std::string> c_kernels(const quant::Model& model) {
  std::vector<std::string> kernels;
  for (const quant::CStepInfo& step : model.c_info().steps) kernels.push_back(step.kernel);
  return {kernels.begin() + 1, kernels.end() - 1};
}

}  // namespace stepgrad::testing
