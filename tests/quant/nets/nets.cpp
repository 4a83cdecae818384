#include "quant/nets/nets.hpp"

namespace stepgrad::testing {

nn::Sequential nested(std::function<Tensor(const Tensor&)> function) {
  nn::Sequential block;
  block.add("inner", nn::Lambda(std::move(function)));
  nn::Sequential model;
  model.add("block", std::move(block));
  return model;
}

void train(nn::Layer& model, const quant::Config& config, const Shape& sample) {
  // The trained weights then do not depend on how many cores the machine has.
  const Threads one(1);
  quant::prepare(model, config);
  optim::AdamW adamw(model.parameters(), {.lr = 3e-3});
  for (uint64_t step = 0; step < 2; ++step) {
    adamw.zero_grad();
    const Tensor y = model(samples(4, sample, 100 + step));
    backward(mse_loss(y, Generator(step).normal(y.shape())));
    adamw.step();
  }
}

nn::Sequential small_convnet() {
  manual_seed(0);
  nn::Sequential model;
  model.add("conv", nn::Conv2d(2, 8, 3, {.padding = 1}));
  model.add("norm", nn::BatchNorm2d(8));
  model.add("relu", nn::ReLU());
  model.add("pool", nn::MaxPool2d(2));
  model.add("flat", nn::Flatten());
  model.add("fc", nn::Linear(72, 5));
  return model;
}

quant::Model frozen_convnet() {
  nn::Sequential model = small_convnet();
  train(model, quant::presets::lsq_plus(3, 4), {2, 6, 6});
  quant::convert(model);
  return quant::freeze(model, samples(1, {2, 6, 6}));
}

quant::Model reloaded(const quant::Model& model) {
  const Scratch folder;
  model.save(folder / "model.safetensors");
  return quant::Model::load(folder / "model.safetensors");
}

std::vector<std::string> kernel_names(const quant::Model& model, bool only_float) {
  std::vector<std::string> names;
  for (const quant::KernelInfo& info : model.kernels()) {
    if (info.in_float || !only_float) names.push_back(info.kernel);
  }
  return names;
}

}  // namespace stepgrad::testing
