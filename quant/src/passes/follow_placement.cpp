#include "passes/follow_placement.hpp"

#include <algorithm>
#include <map>

#include "core/formats.hpp"
#include "graph/layer_graph.hpp"
#include "quanters/shared_factory.hpp"

namespace stepgrad::quant {

using namespace detail;

namespace {

// A quanter such as a factory makes for a product's input. Steps per channel may name the axis of
// a convolution or that of a linear layer, and are refused at the other.
std::shared_ptr<Quanter> sample_of(const QuanterFactory& factory) try {
  return factory(Site{.channel_axis = 1, .channels = 1});
} catch (const Error&) {
  return factory(Site{.channel_axis = -1, .channels = 1});
}

// The width of a factory's quanters, if they give codes that all steps can read.
std::optional<int> shareable_bits(const QuanterFactory& factory) {
  const std::shared_ptr<Quanter> sample = sample_of(factory);
  if (!sample) return std::nullopt;
  const Spec& spec = sample->spec();
  const GridKind kind{spec.format, spec.granularity, false, spec.offset == Offset::Real};
  return kind.suits_products() ? std::optional(spec.format.bits) : std::nullopt;
}

// By the identity of a shared factory, the one that its Stubs share instead.
using WideFactories = std::map<const void*, QuanterFactory>;

// The same kind of quanter at 8 bits and with both signs. If a shared one is not that already, the
// Stubs share a second.
QuanterFactory widened(const QuanterFactory& factory, WideFactories& known) {
  if (!factory) return {};
  if (!shareable_bits(factory)) return none();
  QuanterFactory wide = [factory](Site site) {
    site.min_bits = 8;
    site.needs_both_signs = true;
    return factory(site);
  };
  const void* identity = SharedFactory::identity(factory);
  if (identity == nullptr) return wide;
  const std::shared_ptr<Quanter> sample = sample_of(wide);
  if (sample && sample->describe() == sample_of(factory)->describe()) return factory;
  return known.try_emplace(identity, shared(wide)).first->second;
}

// The widest of the readers' factories; nothing if one of them must keep its own.
std::optional<QuanterFactory> shared_by(const std::vector<Choice*>& readers) {
  QuanterFactory widest;
  int most = 0;
  for (const Choice* reader : readers) {
    const std::optional<int> bits = shareable_bits(reader->activation);
    if (!bits) return std::nullopt;
    if (*bits > most) widest = reader->activation;
    most = std::max(most, *bits);
  }
  return widest;
}

// The choices for the products that read a Stub. One for which the config says nothing keeps the
// quanter that it has, wherever that ends up.
std::vector<Choice*> readers_of(const LayerGraph& all, const LayerGraph::Placed& placed,
                                const std::map<const nn::Layer*, Choice*>& by_layer) {
  std::vector<Choice*> readers;
  for (const int result : placed.products) {
    const int node = all.producer[result];
    const nn::Child product = all.runners[node].child.value_or(nn::Child());
    if (!product) continue;
    Choice* choice = readers.emplace_back(by_layer.at(&*product));
    auto present = std::dynamic_pointer_cast<Quanter>(all.input_quanter(node).get());
    if (!choice->activation)
      choice->activation = [present](const Site&) { return std::shared_ptr(present); };
  }
  return readers;
}

}  // namespace

void follow_placement(std::vector<Choice>& choices) {
  std::map<const nn::Layer*, Choice*> by_layer;
  for (Choice& choice : choices) by_layer[choice.layer] = &choice;
  // By product: whether all its inputs come as codes.
  std::map<Choice*, bool> served;
  WideFactories wide_factories;
  for (const Choice& owner : choices) {
    const auto* model = dynamic_cast<const GraphLayer*>(owner.layer);
    if (model == nullptr) continue;
    const LayerGraph& all = LayerGraph::of(*model);
    for (const LayerGraph::Placed& placed : all.placed) {
      const std::vector<Choice*> readers = readers_of(all, placed, by_layer);
      bool serves = false;
      if (placed.stub) {
        Choice& stub = *by_layer.at(&*placed.stub);
        if (stub.is_named) {
          serves = shareable_bits(stub.activation).has_value();
        } else if (readers.empty()) {
          stub.activation = widened(stub.activation, wide_factories);
        } else {
          const std::optional<QuanterFactory> shared = shared_by(readers);
          serves = shared.has_value();
          stub.activation = shared.value_or(none());
        }
      }
      for (Choice* reader : readers) served.try_emplace(reader, true).first->second &= serves;
    }
  }
  for (const auto& [product, is_served] : served) {
    if (is_served) product->activation = none();
  }
}

}  // namespace stepgrad::quant
