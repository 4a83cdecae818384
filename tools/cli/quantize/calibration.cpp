#include "cli/quantize/calibration.hpp"

#include <stepgrad/quant/fit.hpp>
#include <stepgrad/quant/lsq.hpp>
#include <stepgrad/quant/observers.hpp>
#include <stepgrad/quant/passes.hpp>

using namespace stepgrad;

namespace commands {
namespace {

// A weight's range is only a start, since fitting chooses its steps.
quant::QuanterFactory observed(const quant::Spec& spec) {
  return spec.granularity == per_tensor() ? quant::mse_observer(spec)
                                          : quant::min_max_observer(spec);
}

quant::QuanterFactory learned(const quant::Spec& spec) { return quant::lsq(spec); }

}  // namespace

std::function<void()> feeding(quant::GraphLayer& net, const SampleStream& samples) {
  return [&] { samples.for_each([&](const Tensors& inputs, const Tensor&) { net(inputs); }); };
}

void calibrate(quant::GraphLayer& net, const WidthTable& widths, const SampleStream& samples) {
  // Fitting removes most of the weights' error, so at equal widths they can bear more.
  const double strength = widths.has_coarser_weights() ? 0.5 : 0.75;
  quant::equalize(net, feeding(net, samples), {.strength = strength});
  quant::place_quanters(net, widths.config(observed));
  quant::calibrate(net, feeding(net, samples));
  quant::prepare(net, widths.config(learned));
  net.eval();
  quant::fit_ranges(net, feeding(net, samples));
}

void place_blank_quanters(quant::GraphLayer& net, const WidthTable& widths) {
  quant::place_quanters(net, widths.config(learned));
}

}  // namespace commands
