// ResNet-18 with the parameter names of timm and torchvision, so that their weights load unchanged:
//
//   models::ResNet18 net;
//   net.load_state_dict(stepgrad::load_safetensors("model.safetensors"));
//   net.eval();
#pragma once

#include <stepgrad/stepgrad.hpp>

namespace models {

/// From normalized images [N, 3, H, W] to logits.
class ResNet18 : public stepgrad::nn::Layer {
  using Tensor = stepgrad::Tensor;
  using Child = stepgrad::nn::Child;
  using Conv2d = stepgrad::nn::Conv2d;
  using BatchNorm2d = stepgrad::nn::BatchNorm2d;
  using Sequential = stepgrad::nn::Sequential;

  static Conv2d conv(int64_t in, int64_t out, int64_t size, int64_t stride = 1) {
    return Conv2d(in, out, size, {.stride = stride, .padding = size / 2, .bias = false});
  }

  // A block that widens also halves the image.
  struct BasicBlock : Layer {
    BasicBlock(int64_t in, int64_t out)
        : conv1(child("conv1", conv(in, out, 3, in == out ? 1 : 2))),
          bn1(child("bn1", BatchNorm2d(out))),
          conv2(child("conv2", conv(out, out, 3))),
          bn2(child("bn2", BatchNorm2d(out))) {
      if (in != out) downsample.replace(Sequential(conv(in, out, 1, 2), BatchNorm2d(out)));
    }
    Tensor forward(const Tensor& x) override {
      return relu(bn2(conv2(relu(bn1(conv1(x))))) + downsample(x));
    }

    Child conv1, bn1, conv2, bn2;
    Child downsample = child("downsample", nullptr);
  };

  static Sequential stage(int64_t in, int64_t out) {
    return Sequential(BasicBlock(in, out), BasicBlock(out, out));
  }

 public:
  explicit ResNet18(int64_t classes = 1000) : fc(child("fc", stepgrad::nn::Linear(512, classes))) {}

  Child conv1 = child("conv1", conv(3, 64, 7, 2));
  Child bn1 = child("bn1", BatchNorm2d(64));
  Child layer1 = child("layer1", stage(64, 64));
  Child layer2 = child("layer2", stage(64, 128));
  Child layer3 = child("layer3", stage(128, 256));
  Child layer4 = child("layer4", stage(256, 512));
  Child fc;

 protected:
  Tensor forward(const Tensor& x) override {
    const Tensor stem = max_pool2d(relu(bn1(conv1(x))), 3, {.stride = 2, .padding = 1});
    return fc(flatten(adaptive_avg_pool2d(layer4(layer3(layer2(layer1(stem)))), 1), 1));
  }
};

}  // namespace models
