#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include <stepgrad/quant/model.hpp>

namespace commands {

/// Sums over a model's kernels, for one sample.
struct Totals {
  explicit Totals(const std::vector<stepgrad::quant::KernelInfo>& kernels);

  int64_t weight_bytes = 0;
  int64_t multiply_accumulates = 0;
  int64_t float_kernels = 0;
  int64_t float_multiply_accumulates = 0;
};

/// What generated C would need, or why there is none.
struct GeneratedC {
  explicit GeneratedC(const stepgrad::quant::Model& model);

  std::optional<stepgrad::quant::CInfo> info;
  std::string refusal;
};

/// Prints what `inspect` does as one JSON object, whose keys docs/command.md lists.
void inspect_json(const stepgrad::quant::Model& model);

}  // namespace commands
