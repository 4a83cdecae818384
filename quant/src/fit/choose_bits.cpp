// Each weight alone is fitted at several widths, and the rest of the float model runs on from
// there. The errors of the outputs are taken to add up, which makes the choice a knapsack problem.
#include <algorithm>
#include <cmath>
#include <set>

#include <stepgrad/autograd/math.hpp>
#include <stepgrad/autograd/tape.hpp>
#include <stepgrad/quant/fit.hpp>

#include "core/packed_size.hpp"
#include "fit/knapsack.hpp"
#include "fit/weight_fit.hpp"
#include "passes/places.hpp"
#include "passes/sharding.hpp"

namespace stepgrad::quant {

using namespace detail;

namespace {

constexpr std::string_view kChooseBits = "choose_weight_bits";
constexpr RecordingLimit kChooseBitsLimit{.bytes = int64_t{1} << 29,
                                          .is_pause = quantizes_a_weight};
constexpr int kFewestBits = 2;
// Each bit beyond this is taken to leave a quarter of the squared error.
constexpr int kMostBitsTried = 5;
// One in so many batches judges the fit that the others made.
constexpr size_t kJudgingOneIn = 4;

// Measures how far a variant moves the outputs of batches that it was not fitted on.
class Judge {
 public:
  explicit Judge(std::span<const Replay> replays) : replays_(replays) {
    for (const Replay& replay : replays) {
      const Tensors& outputs = wanted_.emplace_back(outputs_of(replay));
      powers_.resize(std::max(powers_.size(), outputs.size()));
      for (size_t i = 0; i < outputs.size(); ++i) powers_[i] += sum(outputs[i] * outputs[i]).item();
    }
  }

  // Each output's squared error counts as a share of its power.
  double error_of(const Variant& variant) const {
    double total = 0;
    for (size_t batch = 0; batch < replays_.size(); ++batch) {
      const Tensors outputs = outputs_of(replays_[batch].as(variant));
      for (size_t i = 0; i < outputs.size(); ++i) {
        const Tensor error = outputs[i] - wanted_[batch][i];
        total += sum(error * error).item() / (powers_[i] > 0 ? powers_[i] : 1);
      }
    }
    if (!std::isfinite(total)) fail_diverged(kChooseBits, "the model's outputs are not finite");
    return total;
  }

 private:
  static Tensors outputs_of(Replay replay) {
    const Recording& recording = replay.recording();
    replay.run_to(recording.size());
    Tensors outputs;
    for (int id = 0; id < std::ssize(recording.values); ++id) {
      const Recording::Value& value = recording.values[id];
      if (value.is_output && value.type.dtype() == DType::Float32) outputs.push_back(replay[id]);
    }
    return outputs;
  }

  std::span<const Replay> replays_;
  std::vector<Tensors> wanted_;
  std::vector<double> powers_;
};

// As `Model::kernels` counts them: once for each product that reads the weight.
int64_t bytes_at(const QuantizedWeight& weight, int bits) {
  size_t reads = 1;
  for (const std::vector<WeightUse>& uses : weight.uses) reads = std::max(reads, uses.size());
  return static_cast<int64_t>(reads) * packed_size(weight.weight.numel(), bits);
}

int present_bits(const QuantizedWeight& weight) { return weight.quanter->spec().format.bits; }

// A rule gives all weights of a layer one quanter, so those of a layer with several stay as they
// are.
std::vector<bool> free_to_choose(const std::vector<QuantizedWeight>& weights,
                                 const ChooseWeightBitsOptions& budget) {
  std::multiset<std::string> layers;
  for (const QuantizedWeight& weight : weights)
    layers.insert(weight.layers.begin(), weight.layers.end());
  for (const std::string& layer : budget.keep) {
    if (!layers.contains(layer)) fail(kChooseBits, "no layer \"{}\" has a quantized weight", layer);
  }
  const auto stays = [&](const std::string& layer) {
    return layers.count(layer) > 1 || std::ranges::count(budget.keep, layer) > 0;
  };
  std::vector<bool> free;
  free.reserve(weights.size());
  for (const QuantizedWeight& weight : weights) {
    free.push_back(weight.can_be_fitted && weight.quanter->spec().format.is_integer() &&
                   std::ranges::none_of(weight.layers, stays));
  }
  return free;
}

// The widths from the fewest bits to the present ones.
std::vector<Option> measured_options(const QuantizedWeight& weight, const WeightFit& fit,
                                     const Judge& judge) {
  std::vector<Option> options;
  Spec spec = weight.quanter->spec();
  for (int bits = kFewestBits; bits <= present_bits(weight); ++bits) {
    double error = options.empty() ? 0 : options.back().error / 4;
    if (bits <= kMostBitsTried) {
      spec.format.bits = bits;
      Variant variant;
      fit.put(fit.values_on(fit.best_grid(spec)), variant);
      error = judge.error_of(variant);
    }
    options.push_back({bytes_at(weight, bits), error});
  }
  return options;
}

std::vector<int64_t> chosen_bits(const std::vector<Recording>& recordings,
                                 const std::vector<QuantizedWeight>& weights,
                                 const ChooseWeightBitsOptions& budget) {
  const std::vector<bool> free = free_to_choose(weights, budget);
  std::vector<int64_t> bits;
  int64_t least = 0;
  int64_t most = 0;
  for (size_t i = 0; i < weights.size(); ++i) {
    bits.push_back(present_bits(weights[i]));
    least += bytes_at(weights[i], free[i] ? kFewestBits : present_bits(weights[i]));
    most += bytes_at(weights[i], present_bits(weights[i]));
  }
  if (budget.max_bytes < least)
    fail(kChooseBits, "the weights take at least {} bytes, so {} are too few", least,
         budget.max_bytes);
  if (budget.max_bytes >= most) return bits;

  const Variant unchanged;
  std::vector<Replay> replays = replays_of(recordings, unchanged);
  const size_t judging = (replays.size() + kJudgingOneIn - 1) / kJudgingOneIn;
  const Judge judge{std::span(replays).last(judging)};
  std::vector<std::vector<Option>> options;
  for (size_t i = 0; i < weights.size(); ++i) {
    const QuantizedWeight& weight = weights[i];
    if (!free[i]) {
      options.push_back({{bytes_at(weight, present_bits(weight)), 0}});
      continue;
    }
    for (size_t batch = 0; batch < replays.size(); ++batch)
      replays[batch].run_to(weight.pause[batch]);
    const auto scope = naming(weight.layers[0]);
    Moments moments =
        measure_moments(weight, std::span(replays).first(replays.size() - judging), {});
    if (moments.patches == 0) moments = measure_moments(weight, replays, {});
    options.push_back(measured_options(weight, WeightFit(weight, std::move(moments)), judge));
  }
  const std::vector<size_t> picks = best_within(options, budget.max_bytes);
  for (size_t i = 0; i < weights.size(); ++i) {
    if (free[i]) bits[i] = kFewestBits + static_cast<int64_t>(picks[i]);
  }
  return bits;
}

}  // namespace

nn::Named<int> choose_weight_bits(nn::Layer& model, const std::function<void()>& run,
                                  const ChooseWeightBitsOptions& options) {
  expect_prepared(model, kChooseBits);
  const NoGrad unrecorded;
  std::map<std::string, int64_t> by_layer;
  {
    const GatheredShards whole(model);
    const std::vector<Recording> recordings = record(kChooseBits, model, run, kChooseBitsLimit);
    const std::vector<QuantizedWeight> weights = quantized_weights(model, recordings);
    const std::vector<int64_t> bits = chosen_bits(recordings, weights, options);
    for (size_t i = 0; i < weights.size(); ++i) {
      for (const std::string& layer : weights[i].layers) by_layer[layer] = bits[i];
    }
  }
  // All ranks take rank 0's choice.
  nn::Named<int> widths;
  for (const auto& entry : model.named_layers()) {
    const auto found = by_layer.find(entry.first);
    if (found == by_layer.end()) continue;
    const Tensor bits = distributed::broadcast(tensor<int64_t>({found->second}));
    widths.emplace_back(entry.first, static_cast<int>(bits.item<int64_t>()));
  }
  return widths;
}

}  // namespace stepgrad::quant
