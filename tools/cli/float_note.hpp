#pragma once

#include <fmt/format.h>

#include <stepgrad/quant/model.hpp>

#include "data/text.hpp"

/// Names on stderr the products that have quantized operands and yet sum in float.
inline void note_float_products(const stepgrad::quant::Model& model) {
  std::vector<std::string> layers;
  for (const stepgrad::quant::KernelInfo& kernel : model.kernels()) {
    if (kernel.in_float && !kernel.format.empty() &&
        kernel.format.find("float32") == std::string::npos) {
      layers.push_back(datasets::cited(kernel.layer));
    }
  }
  if (layers.empty()) return;
  fmt::print(
      stderr,
      "Note: the sums of {} run in float, so results are not bit-identical. Integer sums need "
      "integer formats without real offsets or groups, and few enough terms for 32 bits; "
      "fewer bits allow more terms.\n",
      datasets::listed(layers));
}
