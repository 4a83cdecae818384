#include "train/report_advice.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "train/report_text.hpp"

namespace train {
namespace {

constexpr int kWidest = 8;

// Below these gaps to the float model, nothing is advised.
constexpr double kAccuracyPoints = 0.3;
constexpr double kChangedAnswers = 1;  // In percent.
constexpr double kRmseRatio = 1.02;
constexpr double kSnrDb = 30;

// Flags are advised only if they widen quanters with this share of the error.
constexpr double kWorthwhileShare = 0.4;
constexpr double kLeastShareOfLayer = 0.08;
constexpr size_t kMostLayers = 4;

// The share of the error that more bits could remove.
double curable(const QuanterCost& cost) { return cost.bits < kWidest ? cost.share : 0; }
double curable_in(const LayerCost& layer) {
  return layer.weights == 0 ? 0 : curable(layer.weight) + curable(layer.input);
}

// Why the model is as good as it needs to be, or nothing.
std::string close_enough(const Outcome& outcome) {
  if (outcome.accuracy && outcome.float_accuracy) {
    // Only samples with different answers count, each one way or the other.
    const double different = 1 - outcome.float_agreement.value_or(100) / 100;
    const double chance =
        100 *
        std::sqrt(different / static_cast<double>(std::max<int64_t>(outcome.test_samples, 1)));
    if (*outcome.float_accuracy - *outcome.accuracy > std::max(kAccuracyPoints, chance)) return {};
    return fmt::format("on these {} test samples its accuracy is not measurably lower",
                       outcome.test_samples);
  }
  if (outcome.rmse && outcome.float_rmse) {
    return *outcome.rmse <= kRmseRatio * *outcome.float_rmse ? "its error is at most 2% larger"
                                                             : "";
  }
  if (outcome.float_agreement) {
    return *outcome.float_agreement >= 100 - kChangedAnswers ? "at most 1% of its answers differ"
                                                             : "";
  }
  return outcome.snr_db >= kSnrDb ? "its outputs have an SNR of 30 dB or more" : "";
}

std::string price(int64_t bytes) {
  return bytes == 0 ? "no more bytes of weights" : fmt::format("{} more bytes of weights", bytes);
}

// For the few layers that cause much of the error, if there are such.
std::optional<Advice> widen_layers(std::vector<LayerCost> layers) {
  std::ranges::stable_sort(layers, std::greater(), curable_in);
  std::vector<std::string> flags;
  double share = 0;
  int64_t bytes = 0;
  for (const LayerCost& layer : layers) {
    if (flags.size() == 2 * kMostLayers || curable_in(layer) < kLeastShareOfLayer) break;
    const auto bits_for = [&](const QuanterCost& cost) {
      if (cost.bits > 0 && curable(cost) < curable_in(layer) / 5) return cost.bits;
      share += curable(cost);
      return kWidest;
    };
    const int weight_bits = bits_for(layer.weight);
    const int input_bits = bits_for(layer.input);
    bytes += layer.bytes_at(weight_bits) - layer.bytes_at(layer.weight.bits);
    flags.insert(flags.end(),
                 {"--layer-bits", fmt::format("{}={}/{}", layer.layer, weight_bits, input_bits)});
  }
  if (share < kWorthwhileShare) return std::nullopt;
  const size_t count = flags.size() / 2;
  return Advice{fmt::format("{} {:.0f}% of the error. More bits there take {}:",
                            count == 1 ? "One layer causes" : fmt::format("{} layers cause", count),
                            100 * share, price(bytes)),
                shell_line(flags)};
}

// The weights, or the products' inputs, that have the fewest bits.
struct Narrowest {
  Narrowest(const std::vector<LayerCost>& layers, QuanterCost LayerCost::*kind) {
    for (const LayerCost& layer : layers) {
      if (layer.weights > 0 && (layer.*kind).bits > 0) bits = std::min(bits, (layer.*kind).bits);
    }
    for (const LayerCost& layer : layers) {
      if (layer.weights == 0 || (layer.*kind).bits != bits) continue;
      share += curable(layer.*kind);
      bytes_per_bit += layer.bytes_at(1);
    }
  }

  int bits = kWidest;
  double share = 0;
  int64_t bytes_per_bit = 0;
};

// For an error that is spread over the layers. A bit halves the step, and so quarters the error.
std::optional<Advice> widen_all(const std::vector<LayerCost>& layers) {
  const Narrowest weights(layers, &LayerCost::weight);
  const Narrowest inputs(layers, &LayerCost::input);
  const double both = weights.share + inputs.share;
  if (both < kWorthwhileShare) return std::nullopt;
  std::vector<std::string> flags;
  std::vector<std::string> causes;
  int64_t bytes = 0;
  if (weights.share >= both / 4) {
    flags = {"--weight-bits", std::to_string(weights.bits + 1)};
    causes = {fmt::format("{}-bit weights cause {:.0f}%", weights.bits, 100 * weights.share)};
    bytes = weights.bytes_per_bit;
  }
  // Wider activations cost no bytes of the file, so they get two bits.
  if (inputs.share >= both / 4) {
    flags.insert(flags.end(), {"--act-bits", std::to_string(std::min(inputs.bits + 2, kWidest))});
    causes.push_back(
        fmt::format("{}-bit activations cause {:.0f}%", inputs.bits, 100 * inputs.share));
  }
  return Advice{
      fmt::format("Of the error, {}. These widths, in place of the present ones, take {}:",
                  causes.size() == 1 ? causes[0] : causes[0] + " and " + causes[1], price(bytes)),
      shell_line(flags)};
}

}  // namespace

Advice advise_layer_bits(const LayerCosts& costs, const Outcome& outcome) {
  if (const std::string reason = close_enough(outcome); !reason.empty())
    return {"Nothing: the quantized model is close to the float one, as " + reason + "."};
  if (costs.layers.empty()) return {};
  if (const std::optional<Advice> advice = widen_layers(costs.layers)) return *advice;
  if (const std::optional<Advice> advice = widen_all(costs.layers)) return *advice;
  return {
      "More bits would gain little: most of the error comes from quanters that have 8 already."};
}

Advice advise_widths(const LayerCosts& costs) {
  if (!costs.changed_answers) return {};
  if (*costs.changed_answers < kChangedAnswers)
    return {
        "Nothing: noise as large as all its rounding would change less than 1% of the answers."};
  return widen_all(costs.layers).value_or(Advice{});
}

}  // namespace train
