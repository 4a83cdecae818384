#include "cli/quantize/byte_budget.hpp"

#include <algorithm>

#include <stepgrad/quant/fit.hpp>

#include "cli/quantize/calibration.hpp"
#include "core/fail.hpp"
#include "core/packed_size.hpp"

using namespace stepgrad;

namespace commands {
namespace {

// The bytes of the weights that the float model's kernels read, as metrics.json counts them.
struct WeightBytes {
  WeightBytes(const quant::Model& float_model, const WidthTable& widths) {
    for (const quant::KernelInfo& kernel : float_model.kernels()) {
      if (!widths.has(kernel.layer)) {
        in_float += kernel.bytes;
        continue;
      }
      const int bits = widths.named().contains(kernel.layer) ? widths.of(kernel.layer).weight : 2;
      least += detail::packed_size(kernel.bytes / int64_t{sizeof(float)}, bits);
    }
  }

  int64_t in_float = 0;  // Of products whose weight is computed, and so has no quanter.
  int64_t least = 0;     // Of the others.
};

}  // namespace

void expect_reachable(int64_t max_bytes, const quant::Model& float_model,
                      const WidthTable& widths) {
  const WeightBytes bytes(float_model, widths);
  if (max_bytes >= bytes.least + bytes.in_float) return;
  detail::fail(
      "--max-bytes",
      "{} bytes are too few; the least possible size is {} bytes, with 2 bits for every weight{}",
      max_bytes, bytes.least + bytes.in_float,
      widths.named().empty() ? "" : " that --layer-bits leaves open");
}

std::vector<LayerBits> narrow_to(int64_t max_bytes, const quant::Model& float_model,
                                 WidthTable& widths, const SampleStream& samples) {
  const auto trial = quant::thaw(float_model);
  quant::equalize(*trial, feeding(*trial, samples));
  place_blank_quanters(*trial, widths);
  const quant::ChooseWeightBitsOptions budget{max_bytes - WeightBytes(float_model, widths).in_float,
                                              {widths.named().begin(), widths.named().end()}};
  for (const auto& [layer, bits] :
       quant::choose_weight_bits(*trial, feeding(*trial, samples), budget))
    widths.narrow_weight(layer, bits);
  return widths.as_flags();
}

}  // namespace commands
