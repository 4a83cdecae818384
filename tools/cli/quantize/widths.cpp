#include "cli/quantize/widths.hpp"

#include <fnmatch.h>

#include <algorithm>

#include "core/fail.hpp"
#include "data/text.hpp"

using namespace stepgrad;

namespace commands {
namespace {

// As in a Config's rules, a name picks a layer and all within it.
bool picks(const std::string& pattern, const std::string& path) {
  return path == pattern || fnmatch(pattern.c_str(), path.c_str(), 0) == 0 ||
         fnmatch((pattern + ".*").c_str(), path.c_str(), 0) == 0;
}

// The pattern that picks this path alone.
std::string literally(const std::string& path) {
  std::string pattern;
  for (const char c : path) {
    if (std::string_view("*?[\\").find(c) != std::string_view::npos) pattern += '\\';
    pattern += c;
  }
  return pattern;
}

// For each product, all that have its weight.
std::map<std::string, std::vector<std::string>> sharers_of(quant::GraphLayer& net) {
  std::vector<std::pair<std::string, Tensor>> weights;
  for (const std::string& path : net.products())
    weights.emplace_back(path, net.find(path).named_parameters().front().second);
  std::map<std::string, std::vector<std::string>> sharers;
  for (const auto& [path, weight] : weights) {
    for (const auto& [other, its_weight] : weights) {
      if (weight.is(its_weight)) sharers[path].push_back(other);
    }
  }
  return sharers;
}

}  // namespace

std::string flag_text(const LayerBits& flag) {
  return fmt::format("{}={}/{}", flag.pattern, flag.widths.weight, flag.widths.input);
}

std::optional<LayerBits> parse_layer_bits(const std::string& text) {
  const size_t sign = text.rfind('=');
  if (sign == text.npos || sign == 0) return std::nullopt;
  const std::string bits = text.substr(sign + 1);
  const auto is_width = [](char digit) { return digit >= '2' && digit <= '8'; };
  if (bits.size() != 3 || !is_width(bits[0]) || bits[1] != '/' || !is_width(bits[2]))
    return std::nullopt;
  return LayerBits{text.substr(0, sign), {bits[0] - '0', bits[2] - '0'}};
}

WidthTable::WidthTable(quant::GraphLayer& net, Widths usual,
                       const std::vector<LayerBits>& exceptions)
    : usual_(usual), products_(net.products()) {
  if (products_.empty()) throw Error("the model has no convolution or linear layer to quantize");
  const auto sharers = sharers_of(net);
  const auto set = [&](const std::string& path, Widths widths) {
    widths_[path] = widths;
    for (const std::string& sharer : sharers.at(path)) widths_[sharer].weight = widths.weight;
  };
  for (const std::string& path : products_) widths_[path] = usual;
  set(products_.front(), Widths());
  set(products_.back(), Widths());
  for (const LayerBits& exception : exceptions) {
    bool matched = false;
    for (const std::string& path : products_) {
      if (!picks(exception.pattern, path)) continue;
      set(path, exception.widths);
      named_.insert(sharers.at(path).begin(), sharers.at(path).end());
      matched = true;
    }
    if (matched) continue;
    detail::fail("--layer-bits",
                 "{} matches no convolution or linear layer; those are {}. `stepgrad inspect` "
                 "lists them too",
                 datasets::cited(exception.pattern), datasets::listed(products_, 60));
  }
}

quant::Config WidthTable::config(
    const std::function<quant::QuanterFactory(const quant::Spec&)>& method) const {
  const auto activation = [&](Widths widths) {
    return method({{Encoding::Unsigned, widths.input}, per_tensor(), quant::Offset::ZeroPoint});
  };
  const auto weight = [&](Widths widths) {
    return method({{Encoding::Signed, widths.weight}, per_channel()});
  };
  quant::Config config{.activation = activation(usual_), .weight = weight(usual_)};
  for (const auto& [path, widths] : widths_)
    config.rules.push_back({quant::by_name(path), activation(widths), weight(widths)});
  return config;
}

int WidthTable::narrowest() const {
  int bits = 8;
  for (const auto& entry : widths_)
    bits = std::min({bits, entry.second.weight, entry.second.input});
  return bits;
}

bool WidthTable::has_coarser_weights() const {
  return std::ranges::any_of(
      widths_, [](const auto& entry) { return entry.second.weight < entry.second.input; });
}

std::vector<LayerBits> WidthTable::as_flags() const {
  std::vector<LayerBits> flags;
  flags.reserve(products_.size());
  for (const std::string& path : products_) flags.push_back({literally(path), of(path)});
  return flags;
}

void WidthTable::narrow_weight(const std::string& product, int bits) {
  int& present = widths_.at(product).weight;
  if (bits >= present) return;
  present = bits;
  narrowed_.insert(product);
}

void WidthTable::broadcast() {
  for (auto& entry : widths_) {
    int& bits = entry.second.weight;
    bits = static_cast<int>(distributed::broadcast(tensor<int64_t>({bits})).item<int64_t>());
  }
}

}  // namespace commands
