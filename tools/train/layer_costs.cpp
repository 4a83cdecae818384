// Each quanter's output becomes y + t * error, with a t of its own that is 0. The gradient of the
// model's outputs for t is then how far that error moves them, to first order, and one backward
// pass gives it for all quanters, however many there are.
#include "train/layer_costs.hpp"

#include <algorithm>
#include <cmath>
#include <map>

#include <stepgrad/stepgrad.hpp>

#include "train/evaluation_mode.hpp"

using namespace stepgrad;

namespace train {
namespace {

// A pass gives one random projection of each error, so P passes estimate its power within
// sqrt(2 / P). Their number and their batch size follow from the elements that quanters see.
constexpr int64_t kFewestPasses = 32;
constexpr int64_t kMostPasses = 256;
constexpr int64_t kElementsInAllPasses = int64_t{1} << 25;
constexpr int64_t kLargestBatch = 8;
constexpr int64_t kActivationsInOnePass = int64_t{1} << 18;

Tensor random_signs(const Shape& shape, Generator& random) {
  return where(random.uniform(shape) < 0.5, -1.0, 1.0);
}

// Stands in for a quanter.
class Probe : public nn::Layer {
 public:
  Probe(const quant::Quanter& quanter, Baseline baseline, Generator& random)
      : grid(quant::LinearQuanterDequanter(quanter).grid()), baseline_(baseline), random_(random) {}

  // After each backward pass.
  void take_gradient() {
    if (!t_.grad().defined()) return;
    const double moved = t_.grad().item();
    if (std::isfinite(moved)) power += moved * moved;
    t_.set_grad({});
  }

  const Grid grid;
  int64_t elements = 0;
  double power = 0;

 protected:
  Tensor forward(const Tensor& x) override {
    elements += x.numel();
    const Tensor error = fake_quantize(detach(x), grid) - detach(x);
    if (baseline_ == Baseline::FloatModel) return x + t_ * error;
    // Training has fitted the model to this very error, and to its clipping. So the noise is
    // another rounding error of the same size.
    const Tensor steps = dequantize(ones(x.shape(), grid.format.dtype()),
                                    {grid.format, grid.granularity, grid.scales});
    const Tensor rounding = where(abs(error) <= steps / 2, error, 0);
    return fake_quantize(x, grid) + t_ * (rounding * random_signs(x.shape(), random_));
  }

 private:
  Baseline baseline_;
  Generator& random_;
  Tensor t_ = zeros({}).set_requires_grad();
};

// While it lives, the model is in evaluation mode, with probes for quanters and fixed parameters.
class Probed {
 public:
  struct Slot {
    std::string layer;
    quant::QuanterSlot place;
    std::shared_ptr<nn::Layer> quanter;
    std::shared_ptr<Probe> probe;
  };

  Probed(nn::Layer& net, Baseline baseline, Generator& random) : evaluating_(net) {
    for (const auto& [path, layer] : net.named_layers()) {
      const auto* quanted = dynamic_cast<const quant::ConvertibleQuantedLayer*>(layer);
      if (quanted == nullptr) continue;
      for (const quant::QuanterSlot& place : quanted->quanter_slots()) {
        const auto* quanter = dynamic_cast<const quant::Quanter*>(place.child.get().get());
        if (quanter == nullptr || !quanter->enabled() || !quanter->calibrated()) continue;
        slots.push_back(
            {path, place, place.child.get(), std::make_shared<Probe>(*quanter, baseline, random)});
      }
    }
    for (const Tensor& parameter : net.parameters()) {
      if (parameter.requires_grad()) gradients_.emplace_back(parameter, parameter.grad());
    }
    for (const auto& entry : gradients_) entry.first.set_requires_grad(false);
    for (const Slot& slot : slots) slot.place.child.replace(slot.probe);
  }
  Probed(const Probed&) = delete;
  Probed& operator=(const Probed&) = delete;
  ~Probed() {
    for (const Slot& slot : slots) slot.place.child.replace(slot.quanter);
    for (const auto& [parameter, grad] : gradients_) parameter.set_requires_grad().set_grad(grad);
  }

  std::vector<Slot> slots;

 private:
  EvaluationMode evaluating_;
  std::vector<std::pair<Tensor, Tensor>> gradients_;
};

// What errors are measured on: for a classifier the lead of each answer over the runner-up, which
// alone decides whether it stands, and otherwise all outputs.
class Signal {
 public:
  explicit Signal(bool classifier) : classifier_(classifier) {}

  // The sum of those numbers with random signs.
  Tensor project(const Tensors& outputs, Generator& random) {
    Tensor total = zeros({});
    for (const Tensor& output : outputs) {
      if (output.dtype() != DType::Float32) continue;
      const Tensor y = classifier_ ? leads_of(output) : output;
      power_ += sum(detach(y) * detach(y)).item();
      if (classifier_) std::ranges::copy(y.read<float>(), std::back_inserter(leads_));
      total = total + sum(y * random_signs(y.shape(), random));
    }
    return total;
  }

  double snr_db(double noise) const {
    return noise == 0 ? INFINITY : 10 * std::log10(power_ / noise);
  }

  // The percentage of leads that normal noise of this total power would overturn.
  std::optional<double> changed_answers(double noise) const {
    if (!classifier_) return std::nullopt;
    if (noise == 0) return 0;
    const auto count = static_cast<double>(leads_.size());
    double changed = 0;
    for (const float lead : leads_) changed += std::erfc(lead / std::sqrt(2 * noise / count)) / 2;
    return 100 * changed / count;
  }

 private:
  static Tensor leads_of(const Tensor& logits) {
    const auto is_largest = [](const Tensor& x) {
      return arange(x.size(1), DType::Int64) == argmax(x, 1, {.keepdim = true});
    };
    const Tensor first = is_largest(logits);
    const Tensor second = is_largest(where(first, -INFINITY, detach(logits)));
    return sum(where(first, logits, 0) - where(second, logits, 0), 1);
  }

  bool classifier_;
  double power_ = 0;
  std::vector<float> leads_;
};

// Returns the number of different samples that it used.
int64_t run_passes(nn::Layer& net, const Probed& probed, const CostSamples& data, Signal& signal,
                   Generator& random) {
  const std::vector<int64_t> order = random.permutation(data.samples->size());
  const auto outputs_for = [&](int64_t first, int64_t count) {
    std::vector<int64_t> indices(count);
    for (int64_t& index : indices) index = order[first++ % order.size()];
    const Tensor input = data.samples->batch(indices).input;
    return net(data.arguments ? data.arguments(input) : Tensors{input});
  };
  outputs_for(0, 1);
  int64_t activations = 1;
  int64_t weights = 0;
  for (const Probed::Slot& slot : probed.slots)
    (slot.place.weight.defined() ? weights : activations) += slot.probe->elements;

  const int64_t size = std::ssize(order);
  const int64_t passes = std::clamp(std::min(kElementsInAllPasses / (weights + activations), size),
                                    kFewestPasses, kMostPasses);
  const int64_t batch = std::clamp(std::min(kActivationsInOnePass / activations, size / passes),
                                   int64_t{1}, kLargestBatch);
  for (int64_t pass = 0; pass < passes; ++pass) {
    const Tensor projection = signal.project(outputs_for(pass * batch, batch), random);
    if (projection.requires_grad()) backward(projection);
    for (const Probed::Slot& slot : probed.slots) slot.probe->take_gradient();
  }
  return std::min(size, passes * batch);
}

// The products that read each quanter of a graph, which may lie outside them.
std::multimap<const nn::Layer*, std::string> readers_of_quanters(const nn::Layer& net) {
  std::multimap<const nn::Layer*, std::string> readers;
  if (const auto* graph = dynamic_cast<const quant::GraphLayer*>(&net)) {
    for (const std::string& product : graph->products())
      readers.emplace(graph->input_quanter(product).get().get(), product);
  }
  return readers;
}

// With powers in place of the shares.
std::map<std::string, LayerCost> powers_by_layer(const nn::Layer& net, const Probed& probed) {
  const auto readers = readers_of_quanters(net);
  std::map<std::string, LayerCost> layers;
  for (const Probed::Slot& slot : probed.slots) {
    const Probe& probe = *slot.probe;
    if (probe.elements == 0) continue;
    std::vector<std::string> payers;
    for (auto [at, end] = readers.equal_range(&probe); at != end; ++at)
      payers.push_back(at->second);
    if (payers.empty()) payers = {slot.layer};
    for (const std::string& payer : payers) {
      LayerCost& layer = layers[payer];
      const Tensor& weight = slot.place.weight;
      if (weight.defined()) layer.weights += weight.numel();
      QuanterCost& cost = weight.defined() ? layer.weight : layer.input;
      cost.bits = probe.grid.format.bits;
      cost.share += probe.power / static_cast<double>(payers.size());
    }
  }
  return layers;
}

}  // namespace

LayerCosts measure_costs(nn::Layer& net, Baseline baseline, const CostSamples& data,
                         const std::map<std::string, double>& errors_left) {
  const distributed::Alone alone;
  Generator random;
  const Probed probed(net, baseline, random);
  if (probed.slots.empty() || data.samples->size() == 0) return {baseline};
  Signal signal(data.classifier);
  LayerCosts costs{baseline, run_passes(net, probed, data, signal, random)};

  double total = 0;
  for (const Probed::Slot& slot : probed.slots) {
    const auto left = errors_left.find(slot.layer);
    if (slot.place.weight.defined() && left != errors_left.end()) slot.probe->power *= left->second;
    total += slot.probe->power;
  }
  if (total == 0) return costs;
  costs.snr_db = signal.snr_db(total);
  costs.changed_answers = signal.changed_answers(total);
  for (auto [name, layer] : powers_by_layer(net, probed)) {
    layer.layer = name;
    layer.snr_db = signal.snr_db(layer.share());
    layer.changed_answers = signal.changed_answers(layer.share());
    layer.weight.share /= total;
    layer.input.share /= total;
    costs.layers.push_back(layer);
  }
  std::ranges::stable_sort(costs.layers, std::greater(), &LayerCost::share);
  return costs;
}

}  // namespace train
