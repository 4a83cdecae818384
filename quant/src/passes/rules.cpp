#include "passes/rules.hpp"

#include <fnmatch.h>
#include <locale.h>

#include <algorithm>
#include <array>
#include <map>

#include "core/fail.hpp"

namespace stepgrad::quant {
namespace {

// In the C locale, since the host's would decide what "[a-z]" and "?" match.
bool matches_pattern(const std::string& pattern, const std::string& path) {
  static const locale_t plain = newlocale(LC_ALL_MASK, "C", nullptr);
  const locale_t hosts = uselocale(plain);
  const bool matches = fnmatch(pattern.c_str(), path.c_str(), 0) == 0;
  uselocale(hosts);
  return matches;
}

using By = Selector::By;

const Mapping* mapping_for(const nn::Layer& layer, const Config& config) {
  static const std::vector<Mapping> built_in = {
      mapping<nn::Linear, QuantedLinear>(),
      mapping<nn::Conv1d, QuantedConv1d>(),
      mapping<nn::Conv2d, QuantedConv2d>(),
      mapping<nn::ConvTranspose2d, QuantedConvTranspose2d>(),
      mapping<nn::ColumnParallelLinear, QuantedColumnParallelLinear>(),
      mapping<nn::RowParallelLinear, QuantedRowParallelLinear>()};
  for (const std::vector<Mapping>* list : {&config.mappings, &built_in}) {
    const auto found = std::ranges::find(*list, std::type_index(typeid(layer)), &Mapping::from);
    if (found != list->end()) return &*found;
  }
  return nullptr;
}

bool selects(const Selector& selector, const std::string& path, const nn::Layer& layer) {
  switch (selector.by) {
    // A rule for Conv2d still holds when a model is prepared again and has a QuantedConv2d there.
    case By::Type:
      return layer.type_name() == selector.text || layer.type_name() == "Quanted" + selector.text;
    case By::Pattern: return matches_pattern(selector.text, path);
    case By::Name: return path == selector.text;
    case By::Instance: return &layer == selector.instance;
  }
  return false;
}

// The children that are part of the user's model rather than of its quantization.
nn::Named<nn::Child> proper_children(const nn::Layer& layer) {
  nn::Named<nn::Child> children = layer.named_children();
  std::erase_if(children,
                [](const auto& entry) { return !entry.second || entry.first == kOutputStub; });
  if (const auto* quanted = dynamic_cast<const ConvertibleQuantedLayer*>(&layer)) {
    for (const QuanterSlot& slot : quanted->quanter_slots()) {
      std::erase_if(children, [&](const auto& entry) { return entry.first == slot.name; });
    }
  }
  return children;
}

class Chooser {
 public:
  explicit Chooser(const Config& config)
      : config_(config), matched_(config.rules.size()), used_(config.rules.size()) {}

  // `reach` has, for each rule, the depth of the nearest layer on the way here that it selects.
  void visit(const std::string& path, nn::Layer& layer, int depth, std::vector<int> reach) {
    for (size_t i = 0; i < reach.size(); ++i) {
      if (!selects(config_.rules[i].layers, path, layer)) continue;
      reach[i] = depth;
      matched_[i] = true;
    }
    const auto [entry, is_new] = index_.try_emplace(&layer, choices_.size());
    if (is_new) {
      choices_.push_back(
          {path, &layer, mapping_for(layer, config_), config_.activation, config_.weight});
      ranks_.emplace_back();
    }
    const nn::Named<nn::Child> children = proper_children(layer);
    weigh(entry->second, reach, children.empty());
    for (const auto& [name, slot] : children)
      visit(detail::dotted(path, name), *slot, depth + 1, reach);
  }

  std::vector<Choice> finish() {
    constexpr std::array kKinds = {"type", "pattern", "name", "an instance of"};
    for (size_t i = 0; i < used_.size(); ++i) {
      if (used_[i]) continue;
      const Selector& selector = config_.rules[i].layers;
      detail::fail("prepare", "the rule by {} \"{}\" matches no layer{}",
                   kKinds.at(static_cast<size_t>(selector.by)), selector.text,
                   matched_[i] ? " that it could quantize" : "");
    }
    return std::move(choices_);
  }

 private:
  using Rank = std::optional<std::tuple<By, int, size_t>>;

  void weigh(size_t index, const std::vector<int>& reach, bool leaf) {
    Choice& choice = choices_[index];
    bool activations = choice.mapping != nullptr;
    bool weights = activations;
    if (const auto* quanted = dynamic_cast<const ConvertibleQuantedLayer*>(choice.layer)) {
      for (const QuanterSlot& slot : quanted->quanter_slots())
        (slot.weight.defined() ? weights : activations) = true;
    }
    for (size_t i = 0; i < reach.size(); ++i) {
      if (reach[i] < 0) continue;
      const Rule& rule = config_.rules[i];
      const auto offer = [&](bool applies, const QuanterFactory& offered, QuanterFactory& chosen,
                             Rank& best) {
        if (!applies || !offered) return;
        used_[i] = true;
        const Rank rank = std::tuple(rule.layers.by, reach[i], i);
        if (rank < best) return;
        best = rank;
        chosen = offered;
      };
      offer(activations, rule.activation, choice.activation, ranks_[index][0]);
      offer(weights, rule.weight, choice.weight, ranks_[index][1]);
      offer(leaf, rule.output, choice.output, ranks_[index][2]);
    }
  }

  const Config& config_;
  std::vector<bool> matched_;
  std::vector<bool> used_;
  std::map<const nn::Layer*, size_t> index_;
  std::vector<Choice> choices_;
  std::vector<std::array<Rank, 3>> ranks_;
};

}  // namespace

std::vector<Choice> choose(nn::Layer& model, const Config& config) {
  Chooser chooser(config);
  chooser.visit("", model, 0, std::vector<int>(config.rules.size(), -1));
  return chooser.finish();
}

}  // namespace stepgrad::quant
