#include "cli/quantize/pace.hpp"

#include <algorithm>
#include <cmath>

#include <stepgrad/stepgrad.hpp>

using namespace stepgrad;

namespace commands {
namespace {

constexpr double kUsualSize = 0.1;
// The shares of the rate for biases, gains and activations' ranges, and for the widest layers.
constexpr double kShareOfVectors = 0.3;
constexpr double kShareOfWideLayers = 0.25;
// Weights near a tie flip back and forth to the end. So from this point of the training on, those
// of few bits keep their codes, and the other parameters adapt to them.
constexpr double kSettlingPoint = 0.8;
constexpr int kMostSettlingBits = 6;

// Adam moves every number at one pace, which would wipe out small weights, such as those that read
// pixels from 0 to 255, and never move large ones. This is each channel's size over the usual.
Tensor channel_sizes(const Tensor& weight, int channel_axis) {
  std::vector<int> others;
  for (int axis = 0; axis < weight.rank(); ++axis) {
    if (axis != channel_axis) others.push_back(axis);
  }
  return sqrt(mean(weight * weight, others, {.keepdim = true})) / kUsualSize * ones(weight.shape());
}

// For a parameter that is no product's weight.
double rate_share(const Tensor& parameter) {
  if (parameter.rank() < 2) return kShareOfVectors;
  const NoGrad unrecorded;
  const double size = std::sqrt(mean(parameter * parameter).item());
  return size > 0 ? std::min(size / kUsualSize, 1.0) : 1;
}

const quant::QuanterSlot& weight_slot(quant::GraphLayer& net, const std::string& product) {
  return net.find(product).as<quant::QuantedProduct>().quanter_slots()[1];
}

}  // namespace

// Training has to move a weight by about a step, which halves with each further bit.
double default_rate(int bits) { return std::ldexp(3e-4, 4 - bits); }

void set_paces(quant::GraphLayer& net, const WidthTable& widths, int bits, train::Options& plan) {
  const NoGrad unrecorded;
  Tensors weights;
  for (const std::string& path : net.products()) {
    const quant::QuanterSlot& slot = weight_slot(net, path);
    const Widths own = widths.of(path);
    const double share =
        std::clamp(default_rate(std::min(own.weight, own.input)) / default_rate(bits),
                   kShareOfWideLayers, 1.0);
    set_update_rule(slot.weight,
                    {.unit = channel_sizes(slot.weight, slot.site.channel_axis) * share});
    weights.push_back(slot.weight);
  }
  plan.rate_share = [weights](const Tensor& parameter) {
    const auto is_it = [&](const Tensor& weight) { return weight.is(parameter); };
    return std::ranges::any_of(weights, is_it) ? 1 : rate_share(parameter);
  };
}

// A weight's step that moves takes many codes with it, and a range of 8 bits has little to learn.
void freeze_fitted_grids(quant::GraphLayer& net) {
  for (const auto& entry : net.named_layers()) {
    auto* quanter = dynamic_cast<quant::Quanter*>(entry.second);
    if (quanter != nullptr && (quanter->site().weight_shape || quanter->spec().format.bits == 8))
      quanter->freeze();
  }
}

std::function<void(double)> settling_of_codes(quant::GraphLayer& net) {
  const NoGrad unrecorded;
  std::vector<std::pair<Tensor, Grid>> settling;
  for (const std::string& path : net.products()) {
    const quant::QuanterSlot& slot = weight_slot(net, path);
    const auto& quanter = slot.child.as<quant::Quanter>();
    if (quanter.spec().format.bits <= kMostSettlingBits)
      settling.emplace_back(slot.weight, quanter.grid());
  }
  return [settling](double progress) {
    if (progress <= kSettlingPoint) return;
    const NoGrad also_unrecorded;
    for (const auto& [weight, grid] : settling) weight.copy_from(fake_quantize(weight, grid));
  };
}

}  // namespace commands
