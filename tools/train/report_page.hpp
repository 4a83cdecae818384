#pragma once

#include <optional>
#include <string>
#include <vector>

#include <stepgrad/quant/model.hpp>
#include <stepgrad/quant/report.hpp>

#include "core/text_table.hpp"
#include "train/history.hpp"
#include "train/layer_costs.hpp"
#include "train/report_advice.hpp"

namespace train {

/// A score on the test samples as training went on.
struct TestCurve {
  std::string measure = {};             ///< Such as "accuracy, %", "RMSE" or "SNR, dB".
  std::vector<float> scores = {};       ///< One after each epoch.
  std::optional<double> start = {};     ///< Before the first step.
  std::optional<double> in_float = {};  ///< The float model's.
};

/// A classifier's answers on the test samples, each the index of a class.
struct Answers {
  std::vector<std::string> classes = {};
  std::vector<int64_t> expected = {};
  std::vector<int64_t> given = {};
  bool labelled = true;  ///< Whether `expected` holds labels, or else the float model's answers.
};

/// What a program says of its run. The page leaves out whatever is empty.
struct Summary {
  std::string title;
  stepgrad::detail::TextRows results = {};  ///< Each a name and a value.
  std::string sample_noun = "samples";      ///< In the plural.
  std::vector<std::string> command = {};    ///< The words of the command line, unquoted.
  /// Each a name, the float model's value or "", and the quantized model's.
  stepgrad::detail::TextRows comparison = {};
  TestCurve test_curve = {};
  Answers answers = {};
  LayerCosts costs = {};
  Advice advice = {};
  std::vector<stepgrad::quant::KernelInfo> kernels = {};  ///< Of the saved model.
};

/// A self-contained HTML page without scripts, as docs/report.md describes it.
std::string report_page(const Summary& summary, const History& history,
                        const stepgrad::quant::Report& report);

}  // namespace train
