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

}  // namespace

std::optional<LayerBits> parse_layer_bits(const std::string& text) {
  const size_t sign = text.rfind('=');
  if (sign == text.npos || sign == 0) return std::nullopt;
  const std::string bits = text.substr(sign + 1);
  const auto is_width = [](char digit) { return digit >= '2' && digit <= '8'; };
  if (bits.size() != 3 || !is_width(bits[0]) || bits[1] != '/' || !is_width(bits[2]))
    return std::nullopt;
  return LayerBits{text.substr(0, sign), {bits[0] - '0', bits[2] - '0'}};
}

WidthTable::WidthTable(const std::vector<std::string>& products, Widths usual,
                       const std::vector<LayerBits>& exceptions)
    : usual_(usual) {
  if (products.empty()) throw Error("the model has no convolution or linear layer to quantize");
  for (const std::string& path : products) {
    const bool outer = path == products.front() || path == products.back();
    products_.emplace_back(path, outer ? Widths() : usual);
  }
  for (const LayerBits& exception : exceptions) {
    bool matched = false;
    for (auto& [path, widths] : products_) {
      if (!picks(exception.pattern, path)) continue;
      widths = exception.widths;
      matched = true;
    }
    if (matched) continue;
    detail::fail("--layer-bits",
                 "{} matches no convolution or linear layer; those are {}. `stepgrad inspect` "
                 "lists them too",
                 datasets::cited(exception.pattern), datasets::listed(products, 60));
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
  for (const auto& [path, widths] : products_)
    config.rules.push_back({quant::by_name(path), activation(widths), weight(widths)});
  return config;
}

int WidthTable::narrowest() const {
  int bits = 8;
  for (const auto& entry : products_)
    bits = std::min({bits, entry.second.weight, entry.second.input});
  return bits;
}

}  // namespace commands
