#pragma once

#include <fmt/format.h>

#include <stepgrad/stepgrad.hpp>

using Forward = std::function<stepgrad::Tensor(const stepgrad::Tensor&)>;

struct CaseOptions {
  float step = 0;  ///< Of the outputs, if they are quantized.
  stepgrad::quant::OnnxOptions onnx = {};
};

/// Writes the model as NAME.onnx, NAME.npz and NAME.model, and NAME.safetensors with the inputs and
/// the engine's outputs.
void write_layer(const std::string& name, stepgrad::nn::Layer& net, const stepgrad::Tensors& inputs,
                 const CaseOptions& options = {});
/// The same for a function of one input.
void write_case(const std::string& name, const Forward& forward, const stepgrad::Tensor& x,
                const CaseOptions& options = {});

/// A grid with one step.
stepgrad::Grid grid_of(const std::string& format, float step, float zero_point = 0);

void write_ops();
void write_formats();
void write_corners();
void write_network(const std::string& name);
