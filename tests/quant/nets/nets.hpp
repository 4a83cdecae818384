#pragma once

#include "support/checks.hpp"

// Small models for the tests, and the ways from a model to its frozen and saved forms.
namespace stepgrad::testing {

/// A model whose forward is a lambda and whose parts are added from outside.
struct Net : nn::Layer {
  using Layer::child;
  using Layer::parameter;
  Tensors forward_many(const Tensors& inputs) override { return body(inputs); }

  std::function<Tensors(const Tensors&)> body;
};

/// A function of one tensor as the layer "block.inner".
nn::Sequential nested(std::function<Tensor(const Tensor&)> function);

/// Seeded normal values: `batch` samples of this shape.
inline Tensor samples(int64_t batch, Shape sample, uint64_t seed = 1) {
  sample.insert(sample.begin(), batch);
  return Generator(seed).normal(sample);
}

/// Prepares a model and trains it for a few steps on samples of this shape.
void train(nn::Layer& model, const quant::Config& config, const Shape& sample);

/// conv, norm, ReLU, max pooling and fc for [N, 2, 6, 6], in float.
nn::Sequential small_convnet();
/// The same trained with 4-bit activations and 3-bit weights, converted and frozen.
quant::Model frozen_convnet();

/// A model after it has been saved and loaded.
quant::Model reloaded(const quant::Model& model);

/// The names of the engine's kernels; with `only_float`, of those that it lists as in float.
std::vector<std::string> kernel_names(const quant::Model& model, bool only_float = false);

/// Sets the number of threads while it lives.
struct Threads {
  explicit Threads(int count) { set_num_threads(count); }
  Threads(const Threads&) = delete;
  Threads& operator=(const Threads&) = delete;
  ~Threads() { set_num_threads(previous); }

  int previous = num_threads();
};

}  // namespace stepgrad::testing
