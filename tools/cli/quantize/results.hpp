#pragma once

#include <filesystem>
#include <set>
#include <string>
#include <vector>

#include "cli/quantize/comparison.hpp"
#include "cli/quantize/quantize.hpp"
#include "train/metrics.hpp"
#include "train/report_page.hpp"

namespace commands {

/// What a finished run measured, in the forms in which it is told.
struct Results {
  /// What the report and the terminal say of a run on that float model with these flags.
  train::Summary summary(const std::filesystem::path& float_model,
                         const QuantizeOptions& options) const;
  /// The content of metrics.json.
  train::Metrics metrics() const;

  Comparison test;                                   ///< Of the saved file.
  std::vector<stepgrad::quant::KernelInfo> kernels;  ///< Likewise.
  int64_t float_weight_bytes = 0;
  int64_t model_bytes = 0;
  std::filesystem::path model_path;
  int64_t class_count = 0;
  std::vector<std::string> class_names;  ///< Empty if the classes have none.
  train::LayerCosts costs;
  std::string chosen_flags;        ///< The widths that --max-bytes chose.
  std::set<std::string> narrowed;  ///< The layers from which it took bits.
  train::History history;
  train::TestCurve test_curve;
  bool training_undone = false;
};

/// Prints the tables on stdout, and any warning and advice on stderr.
void print_results(const train::Summary& summary);

}  // namespace commands
