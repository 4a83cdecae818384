#include "train/report_advice.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "train/chance.hpp"
#include "train/report_text.hpp"

namespace train {
namespace {

constexpr int kWidest = 8;
constexpr double kDecibelsPerBit = 6;

// Below these gaps to the float model, nothing is advised.
constexpr double kAccuracyPoints = 0.3;
constexpr double kChangedAnswers = 1;  // In percent.
constexpr double kRmseRatio = 1.02;
constexpr double kSnrDb = 30;

// Flags are advised only if they widen quanters with this share of the error.
constexpr double kWorthwhileShare = 0.45;
constexpr double kLeastShareOfLayer = 0.05;
constexpr size_t kMostLayers = 6;

// Below this SNR a model is broken, and removing half of its error would not show.
constexpr double kWorkingSnrDb = 6;
// So is one that has lost this share of its accuracy, or added this share of the targets' variance
// to its squared error, or kept fewer of the float model's answers than this, in percent.
constexpr double kDamagingLoss = 0.25;
constexpr double kWorkingAgreement = 50;

// The share of the error that more bits could remove.
double curable(const QuanterCost& cost) { return cost.bits < kWidest ? cost.share : 0; }
double curable_in(const LayerCost& layer) {
  return layer.weights == 0 ? 0 : curable(layer.weight) + curable(layer.input);
}

// Why the model is as good as it needs to be, or nothing.
std::string close_enough(const Outcome& outcome) {
  if (outcome.accuracy && outcome.float_accuracy) {
    const double chance =
        paired_standard_error(outcome.float_agreement.value_or(100), outcome.test_samples);
    if (*outcome.float_accuracy - *outcome.accuracy > std::max(kAccuracyPoints, chance)) return {};
    return fmt::format("its accuracy on these {} test samples is not measurably lower",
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

// How a model that is not close enough shows that it is of no use, or nothing.
std::string damage(const Outcome& outcome) {
  if (outcome.accuracy && outcome.float_accuracy) {
    if (*outcome.accuracy >= (1 - kDamagingLoss) * *outcome.float_accuracy) return {};
    return fmt::format("its accuracy fell from {:.2f}% to {:.2f}%", *outcome.float_accuracy,
                       *outcome.accuracy);
  }
  if (outcome.rmse && outcome.float_rmse && outcome.rmse_of_mean.value_or(0) > 0) {
    const double added = std::pow(*outcome.rmse, 2) - std::pow(*outcome.float_rmse, 2);
    if (added <= kDamagingLoss * std::pow(*outcome.rmse_of_mean, 2)) return {};
    return fmt::format("its RMSE rose from {:.4g} to {:.4g}", *outcome.float_rmse, *outcome.rmse);
  }
  if (outcome.float_agreement.value_or(100) < kWorkingAgreement)
    return fmt::format("only {:.2f}% of its answers are the float model's",
                       *outcome.float_agreement);
  if (outcome.snr_db >= kWorkingSnrDb) return {};
  return fmt::format("its outputs have an SNR of only {:.1f} dB", outcome.snr_db);
}

std::string price(int64_t bytes) {
  return bytes == 0 ? "no more bytes of weights" : fmt::format("{} more bytes of weights", bytes);
}

// A layer with 8 bits for its weight, its input or both: for what matters.
struct Widened {
  explicit Widened(const LayerCost& layer) {
    const auto bits_for = [&](const QuanterCost& cost) {
      if (cost.bits > 0 && curable(cost) < curable_in(layer) / 5) return cost.bits;
      share += curable(cost);
      return kWidest;
    };
    const int weight_bits = bits_for(layer.weight);
    const int input_bits = bits_for(layer.input);
    bytes = layer.bytes_at(weight_bits) - layer.bytes_at(layer.weight.bits);
    setting = fmt::format("{}={}/{}", layer.layer, weight_bits, input_bits);
  }
  double share_per_byte() const { return share / static_cast<double>(bytes + 1); }

  double share = 0;
  int64_t bytes = 0;
  std::string setting;
};

// For an error that comes from a few layers. Unless one alone is to blame, they must take no more
// bytes than one more bit for every narrow weight would.
std::optional<Advice> widen_layers(const std::vector<LayerCost>& layers, double least_share) {
  std::vector<Widened> candidates;
  int64_t budget = 0;
  for (const LayerCost& layer : layers) {
    if (curable_in(layer) >= kLeastShareOfLayer) candidates.emplace_back(layer);
    if (layer.weight.bits < kWidest) budget += layer.bytes_at(1);
  }
  std::ranges::stable_sort(candidates, std::greater(), &Widened::share_per_byte);
  std::vector<std::string> flags;
  size_t count = 0;
  double share = 0;
  int64_t bytes = 0;
  for (const Widened& layer : candidates) {
    const bool fits = count < kMostLayers && bytes + layer.bytes <= budget;
    if (!fits && layer.share < kWorthwhileShare) continue;
    flags.insert(flags.end(), {"--layer-bits", layer.setting});
    ++count;
    share += layer.share;
    bytes += layer.bytes;
  }
  if (share < std::max(least_share, kWorthwhileShare)) return std::nullopt;
  return Advice{fmt::format("Give more bits to the {} behind {:.0f}% of the error, for {}.",
                            count == 1 ? "layer" : fmt::format("{} layers", count), 100 * share,
                            price(bytes)),
                shell_line(flags)};
}

// The weights, or the products' inputs, whose width is that of --weight-bits or --act-bits.
struct Usual {
  Usual(const std::vector<LayerCost>& layers, QuanterCost LayerCost::*kind, int width)
      : bits(width) {
    for (const LayerCost& layer : layers) {
      if (layer.weights == 0 || (layer.*kind).bits != bits) continue;
      share += curable(layer.*kind);
      weights += layer.weights;
    }
  }

  int bits;
  double share = 0;
  int64_t weights = 0;
};

// For an error that is spread over the layers.
std::optional<Advice> widen_all(const Usual& weights, const Usual& inputs, int more_bits) {
  const double both = weights.share + inputs.share;
  if (both < kWorthwhileShare) return std::nullopt;
  std::vector<std::string> flags;
  std::string causes;
  double share = 0;
  int64_t bytes = 0;
  if (weights.share >= both / 4) {
    const int bits = std::min(weights.bits + more_bits, kWidest);
    flags = {"--weight-bits", std::to_string(bits)};
    causes = fmt::format("{}-bit weights", weights.bits);
    share += weights.share;
    bytes = weights.weights * (bits - weights.bits) / 8;
  }
  // Wider activations cost no bytes of the file, so they get one bit more.
  if (inputs.share >= both / 4) {
    const int bits = std::min(inputs.bits + more_bits + 1, kWidest);
    flags.insert(flags.end(), {"--act-bits", std::to_string(bits)});
    causes += fmt::format("{}{}-bit activations", causes.empty() ? "" : " and ", inputs.bits);
    share += inputs.share;
  }
  return Advice{
      fmt::format("The {} cause {:.0f}% of the error. Replace their widths by those below, for {}.",
                  causes, 100 * share, price(bytes)),
      shell_line(flags)};
}

// Under --max-bytes, more bits for one layer would only come from the others.
std::optional<Advice> raise_budget(const std::vector<LayerCost>& layers, const Outcome& outcome) {
  double share = 0;
  int64_t bytes = 0;
  for (const LayerCost& layer : layers) {
    if (!outcome.narrowed.contains(layer.layer)) continue;
    share += curable(layer.weight);
    bytes += layer.bytes_at(1);
  }
  if (share < kWorthwhileShare) return std::nullopt;
  return Advice{fmt::format("The weights that the budget has narrowed cause {:.0f}% of the error. "
                            "One more bit for each takes {}.",
                            100 * share, price(bytes)),
                fmt::format("--max-bytes {}", outcome.max_bytes + bytes)};
}

std::optional<Advice> widen(const LayerCosts& costs, const Outcome& outcome) {
  if (std::optional<Advice> advice = raise_budget(costs.layers, outcome)) return advice;
  const double missing = outcome.snr_db < kWorkingSnrDb ? kWorkingSnrDb - costs.snr_db : 0;
  const auto more_bits =
      static_cast<int>(std::clamp(std::ceil(missing / kDecibelsPerBit), 1.0, 6.0));
  std::optional<Advice> advice = widen_layers(costs.layers, 1 - std::pow(10, -missing / 10));
  if (!advice) {
    advice = widen_all({costs.layers, &LayerCost::weight, outcome.weight_bits},
                       {costs.layers, &LayerCost::input, outcome.act_bits}, more_bits);
  }
  return advice ? advice : widen_layers(costs.layers, 0);
}

int fewest_bits(const std::vector<LayerCost>& layers, QuanterCost LayerCost::*kind) {
  int bits = kWidest;
  for (const LayerCost& layer : layers) {
    if ((layer.*kind).bits > 0) bits = std::min(bits, (layer.*kind).bits);
  }
  return bits;
}

// For a damaged model that no width can help. `layers` has the costliest first.
std::string remedy_at_widest(const std::vector<LayerCost>& layers, bool trained) {
  double of_activations = 0;
  for (const LayerCost& layer : layers) of_activations += layer.input.share;
  std::string text = fmt::format(" The costliest layer is {}.", layers.front().layer);
  if (of_activations > 0.5) {
    text +=
        " Activations have one step for all channels, which fails where a few channels or "
        "samples dwarf the others; evening those out in the float model helps.";
  }
  return text +
         (trained ? " More --epochs on more samples"
                  : " Training with --epochs and a higher --lr") +
         " may win back a part. Otherwise keep this network in float, or choose another.";
}

Advice remedy(const LayerCosts& costs, const Outcome& outcome, bool damaged) {
  if (costs.layers.empty()) return {};
  double share = 0;
  for (const LayerCost& layer : costs.layers) share += curable_in(layer);
  if (share < kWorthwhileShare) {
    return {"More bits would gain little: most of the error comes from quanters that have 8." +
            (damaged ? remedy_at_widest(costs.layers, outcome.trained) : "")};
  }
  Advice advice = widen(costs, outcome)
                      .value_or(Advice{"The error is spread over many layers. Widen the first of "
                                       "the report's table with --layer-bits."});
  advice.text += outcome.trained ? " That is the error before training, so expect a smaller gain."
                                 : " Training with --epochs may win back a part of it too.";
  return advice;
}

}  // namespace

Advice advise_layer_bits(const LayerCosts& costs, const Outcome& outcome) {
  if (const std::string reason = close_enough(outcome); !reason.empty())
    return {"Nothing. Beside the float model, " + reason + "."};
  const std::string sign = damage(outcome);
  Advice advice = remedy(costs, outcome, !sign.empty());
  if (!sign.empty()) advice.warning = "Warning: the quantized model is damaged: " + sign + ".";
  return advice;
}

Advice advise_widths(const LayerCosts& costs) {
  if (!costs.changed_answers) return {};
  if (*costs.changed_answers < kChangedAnswers)
    return {
        "Nothing. Noise as large as all its rounding would change less than 1% of the answers."};
  const auto usual = [&](QuanterCost LayerCost::*kind) {
    return Usual(costs.layers, kind, fewest_bits(costs.layers, kind));
  };
  return widen_all(usual(&LayerCost::weight), usual(&LayerCost::input), 1).value_or(Advice{});
}

}  // namespace train
