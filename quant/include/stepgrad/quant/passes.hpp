#pragma once

#include <filesystem>
#include <functional>

#include <stepgrad/quant/config.hpp>

// Each pass succeeds whole or leaves the model as it was.
namespace stepgrad::quant {

/// Puts quanters into a model; where it has calibrated ones already, they seed the new.
void prepare(nn::Layer& model, const Config& config);

/// Shows the quanters the batches that `run` feeds the model, which is otherwise in evaluation;
/// zeros alone are an error.
void calibrate(nn::Layer& model, const std::function<void()>& run);

/// With `remain_weight`, weights stay in float and are quantized at each call.
struct ConvertOptions {
  bool remain_weight = false;
};

/// Replaces every quanter by its fixed form, stores weights as codes, and sets evaluation mode.
void convert(nn::Layer& model, ConvertOptions options = {});

/// Freezes or releases every quanter of a model.
void freeze_quanters(nn::Layer& model, bool frozen = true);
/// Switches every quanter of a model on or off.
void enable_quanters(nn::Layer& model, bool enabled = true);

/// Writes a converted model's tensors as safetensors, with codes packed at their true width; all
/// ranks call it, and rank 0 writes.
void save(nn::Layer& model, const std::filesystem::path& path);
/// Reads such a file into a model that was prepared in the same way, and so converts it.
void load(nn::Layer& model, const std::filesystem::path& path);

}  // namespace stepgrad::quant
