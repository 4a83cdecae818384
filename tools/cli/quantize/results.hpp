#pragma once

#include <string>
#include <vector>

#include "cli/quantize/comparison.hpp"
#include "cli/quantize/widths.hpp"
#include "train/metrics.hpp"
#include "train/report_page.hpp"

namespace commands {

/// What a finished run measured, in the forms in which it is told.
struct Results {
  /// The numbers that advice rests on, for a run with these --weight-bits and --act-bits.
  train::Outcome outcome(Widths widths) const;
  /// The content of metrics.json.
  train::Metrics metrics() const;
  /// Float against quantized: each row a name and two values, the first of which may be "".
  stepgrad::detail::TextRows table() const;
  /// The kernels that run in float, or "nothing".
  std::string left_in_float() const;

  Comparison test;                                   ///< Of the saved file.
  std::vector<stepgrad::quant::KernelInfo> kernels;  ///< Likewise.
  int64_t float_weight_bytes = 0;
  int64_t model_bytes = 0;
  train::History history;
};

}  // namespace commands
