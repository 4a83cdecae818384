#pragma once

#include <string>
#include <typeindex>
#include <vector>

#include <stepgrad/nn/registry.hpp>
#include <stepgrad/quant/layers.hpp>

namespace stepgrad::detail {
struct Selection {
  // From the weakest to the strongest.
  enum class By : uint8_t { Type, Pattern, Name, Instance };
  By by = By::Name;
  std::string text = {};
  const nn::Layer* instance = nullptr;
};
}  // namespace stepgrad::detail

namespace stepgrad::quant {

/// Picks layers, and with them all that they contain; only the functions below make one.
using Selector = detail::Selection;

/// The layers whose `type_name` this is.
Selector by_type(const std::string& name);
/// The layers of type L.
template <std::derived_from<nn::Layer> L>
Selector by_type() {
  return by_type(nn::layer_type_name(typeid(L)));
}
/// The layer at a dotted path, or those that match a shell pattern such as "blocks.*.conv?".
Selector by_name(const std::string& path);
/// This very layer.
Selector by_instance(const nn::Layer& layer);

/// Other quanters for some layers; a factory left out leaves that choice as it is.
struct Rule {
  Selector layers;
  QuanterFactory activation = {};
  QuanterFactory weight = {};
  QuanterFactory output = {};  ///< Quantizes the output of each leaf layer, whatever its type.
};

/// Leaves layers in float.
Rule skip(Selector layers);

/// How `prepare` replaces a float layer of one type.
struct Mapping {
  std::type_index from;
  std::function<std::shared_ptr<ConvertibleQuantedLayer>(nn::Layer&)> make;
};

/// Replaces each Float layer by `Quanted(layer)`, which should register the same tensors.
template <std::derived_from<nn::Layer> Float, std::derived_from<ConvertibleQuantedLayer> Quanted>
Mapping mapping() {
  return {typeid(Float),
          [](nn::Layer& layer) { return std::make_shared<Quanted>(layer.as<Float>()); }};
}

/// The default quanters and the exceptions. For each of a layer's choices the rule with the
/// strongest selector wins, then the one that picks it most directly, then the later one.
struct Config {
  QuanterFactory activation = {};
  QuanterFactory weight = {};
  std::vector<Rule> rules = {};
  std::vector<Mapping> mappings = {};  ///< They come before the built-in ones.
};

/// Configurations for common targets, to which rules can be added.
namespace presets {

/// Training with LSQ+: unsigned activations with a zero point, signed weights per channel.
Config lsq_plus(int weight_bits, int activation_bits);
/// Training with symmetric int8 throughout, -127 to 127 without zero points.
Config lsq_symmetric_int8();
/// Calibration to uint8 activations with a zero point and int8 weights per channel.
Config calibrated_int8();
/// Calibration to symmetric int8 throughout.
Config calibrated_symmetric_int8();
/// Calibration to e4m3 or e5m2, with weights per channel.
Config calibrated_fp8(Encoding encoding = Encoding::E4M3);
/// Calibration of weights alone, in groups along the input channels.
Config weight_only(int bits, int64_t group_size);

}  // namespace presets
}  // namespace stepgrad::quant
