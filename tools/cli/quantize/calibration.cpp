#include "cli/quantize/calibration.hpp"

#include <algorithm>

#include <stepgrad/quant/lsq.hpp>
#include <stepgrad/quant/observers.hpp>
#include <stepgrad/quant/passes.hpp>

using namespace stepgrad;

namespace commands {
namespace {

// A weight has a histogram for each channel, whose bins cost memory and time. So it gets no more
// of them than its steps need, and none from 7 bits on, where clipping a channel gains nothing.
quant::QuanterFactory least_squares(const quant::Spec& spec) {
  if (spec.granularity == per_tensor()) return quant::mse_observer(spec);
  if (spec.format.bits >= 7) return quant::min_max_observer(spec);
  return quant::mse_observer(spec, {.bins = std::max(512, 16 << spec.format.bits)});
}

quant::QuanterFactory learned(const quant::Spec& spec) { return quant::lsq(spec); }

}  // namespace

void calibrate(quant::GraphLayer& net, const WidthTable& widths, const SampleStream& samples) {
  quant::place_quanters(net, widths.config(least_squares));
  quant::calibrate(
      net, [&] { samples.for_each([&](const Tensors& inputs, const Tensor&) { net(inputs); }); });
  quant::prepare(net, widths.config(learned));
  net.eval();
}

void place_blank_quanters(quant::GraphLayer& net, const WidthTable& widths) {
  quant::place_quanters(net, widths.config(learned));
}

}  // namespace commands
