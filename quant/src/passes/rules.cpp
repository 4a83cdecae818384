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
      : config_(config), matched_(config.rules.size()), used_(config.rules.size()) {
    for (size_t i = 0; i < config.rules.size(); ++i) {
      const Selector& selector = config.rules[i].layers;
      if (selector.by == By::Pattern) by_pattern_.push_back(i);
      if (selector.by == By::Name) by_name_[selector.text].push_back(i);
      if (selector.by == By::Instance) by_instance_[selector.instance].push_back(i);
      if (selector.by != By::Type) continue;
      // A rule for Conv2d still holds when a model is prepared again and has a QuantedConv2d there.
      for (const char* prefix : {"", "Quanted"}) by_type_[prefix + selector.text].push_back(i);
    }
  }

  // For each rule that selects a layer on the way to this one, the depth of the nearest such layer.
  using Reach = std::map<size_t, int>;

  void visit(const std::string& path, nn::Layer& layer, int depth, Reach reach) {
    for (const size_t i : rules_selecting(path, layer)) {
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
    if (const Rank& rank = ranks_[entry->second].activation)
      choices_[entry->second].is_named =
          std::get<By>(*rank) >= By::Name && std::get<int>(*rank) == depth;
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
  // The kind of selector decides, then the nearer layer, then the later rule.
  using Rank = std::optional<std::tuple<By, int, size_t>>;
  struct Ranks {
    Rank activation;
    Rank weight;
    Rank output;
  };

  std::vector<size_t> rules_selecting(const std::string& path, const nn::Layer& layer) {
    std::vector<size_t> rules;
    for (const auto* found : {&by_type_[layer.type_name()], &by_name_[path], &by_instance_[&layer]})
      rules.insert(rules.end(), found->begin(), found->end());
    for (const size_t i : by_pattern_) {
      if (matches_pattern(config_.rules[i].layers.text, path)) rules.push_back(i);
    }
    return rules;
  }

  void weigh(size_t index, const Reach& reach, bool leaf) {
    Choice& choice = choices_[index];
    bool activations = choice.mapping != nullptr;
    bool weights = activations;
    if (const auto* quanted = dynamic_cast<const ConvertibleQuantedLayer*>(choice.layer)) {
      for (const QuanterSlot& slot : quanted->quanter_slots()) {
        weights |= slot.weight.defined();
        activations |= !slot.weight.defined();
      }
    }
    for (const auto& [i, depth] : reach) {
      const Rule& rule = config_.rules[i];
      const Rank rank = std::tuple(rule.layers.by, depth, i);
      const auto offer = [&, rule_index = i](const QuanterFactory& offered, QuanterFactory& chosen,
                                             Rank& best) {
        if (!offered) return;
        used_[rule_index] = true;
        if (rank < best) return;
        best = rank;
        chosen = offered;
      };
      if (activations) offer(rule.activation, choice.activation, ranks_[index].activation);
      if (weights) offer(rule.weight, choice.weight, ranks_[index].weight);
      if (leaf) offer(rule.output, choice.output, ranks_[index].output);
    }
  }

  const Config& config_;
  // Indices of rules. A config may have one for each layer, so only patterns are tried one by one.
  std::vector<size_t> by_pattern_;
  std::map<std::string, std::vector<size_t>> by_type_;
  std::map<std::string, std::vector<size_t>> by_name_;
  std::map<const nn::Layer*, std::vector<size_t>> by_instance_;
  std::vector<bool> matched_;
  std::vector<bool> used_;
  std::map<const nn::Layer*, size_t> index_;
  std::vector<Choice> choices_;
  std::vector<Ranks> ranks_;
};

}  // namespace

std::vector<Choice> choose(nn::Layer& model, const Config& config) {
  Chooser chooser(config);
  chooser.visit("", model, 0, {});
  return chooser.finish();
}

}  // namespace stepgrad::quant
