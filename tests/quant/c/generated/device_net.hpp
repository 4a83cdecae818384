#pragma once

#include "quant/nets/nets.hpp"

namespace stepgrad::testing {

struct DeviceModel {
  quant::Model model;
  Tensor inputs;
};

/// A float model with quanters placed, calibrated, converted and frozen.
quant::Model placed(nn::Layer& model, const Shape& sample, const quant::Config& config);

/// Ordinary samples, zeros, and some that lie at and beyond the ends of any grid for those.
Tensor hard_inputs(const Shape& sample);

/// A seeded network of every kind of step that generated C has, in random formats.
DeviceModel random_device_model(uint64_t seed);

}  // namespace stepgrad::testing
