#pragma once

#include <stepgrad/quant/config.hpp>

namespace stepgrad::quant {

/// A layer of a model and the factories that a config picks for it.
struct Choice {
  std::string path;
  nn::Layer* layer;
  const Mapping* mapping = nullptr;  ///< Null unless it is a float layer with a quanted form.
  QuanterFactory activation = {};
  QuanterFactory weight = {};
  QuanterFactory output = {};
  bool is_named = false;  ///< Whether `activation` is from a rule for this very layer.
};

/// The name of the Stub that quantizes a layer's output, as a child of that layer.
constexpr const char* kOutputStub = "output_stub";

/// A choice for each distinct layer, but not for quanters and output stubs. Throws if a rule
/// reaches no layer that it could apply to.
std::vector<Choice> choose(nn::Layer& model, const Config& config);

}  // namespace stepgrad::quant
