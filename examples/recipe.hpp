#pragma once

#include "models.hpp"

namespace models {

/// LSQ+, with the layers at the two paths of `outer` at 8 bits.
inline stepgrad::quant::Config recipe_around(
    const std::pair<std::string, std::string>& outer, int weight_bits, int act_bits,
    stepgrad::quant::Offset offset = stepgrad::quant::Offset::ZeroPoint) {
  namespace quant = stepgrad::quant;
  const auto activation = [&](int bits) {
    return quant::lsq_plus_act({.bits = bits, .offset = offset, .all_positive = true});
  };
  const auto weight = [](int bits) { return quant::lsq_plus_weight({.bits = bits}); };
  const auto& [first, last] = outer;
  return {.activation = activation(act_bits),
          .weight = weight(weight_bits),
          .rules = {{quant::by_name(first), activation(8), weight(8)},
                    {quant::by_name(last), activation(8), weight(8)}}};
}

/// How mnist_qat quantizes a reference model: LSQ+, with the first and last layer at 8 bits.
inline stepgrad::quant::Config recipe(
    const std::string& name, int weight_bits, int act_bits,
    stepgrad::quant::Offset offset = stepgrad::quant::Offset::ZeroPoint) {
  return recipe_around(outer_layers(name), weight_bits, act_bits, offset);
}

/// Fixes the input grid of a prepared first layer, which reads pixel / 255, to the 256 values that
/// this can have. Nothing is lost, and nothing asks for the image's gradient.
inline void fix_input_to_bytes(stepgrad::nn::Layer& first_layer) {
  auto& quanter = first_layer.find("input_quanter").as<stepgrad::quant::Quanter>();
  quanter.seed({stepgrad::zeros({}), stepgrad::ones({})});
  quanter.freeze();
}

/// The share of each label that mnist_qat spreads over all classes.
inline float label_smoothing(const std::string& name) { return name == "tiny" ? 0.05F : 0; }

}  // namespace models
