#include "networks/architectures.hpp"

using namespace stepgrad;

namespace networks {
namespace {

using Activation = Tensor (*)(const Tensor&);

nn::Conv2d conv(int64_t in, int64_t out, int64_t kernel = 1, int64_t stride = 1,
                int64_t groups = 1) {
  return nn::Conv2d(in, out, kernel,
                    {.stride = stride, .padding = kernel / 2, .groups = groups, .bias = false});
}

// Appends a convolution, its BatchNorm and any activation.
void add_normalized(nn::Sequential& net, const std::string& name, nn::Conv2d layer,
                    const std::string& norm_name, Activation activation = nullptr) {
  const int64_t channels = layer.weight.size(0);
  net.add(name, std::move(layer));
  net.add(norm_name, nn::BatchNorm2d(channels));
  if (activation != nullptr) net.add(norm_name + "_act", nn::Lambda(activation));
}

struct SqueezeExcite : nn::Layer {
  SqueezeExcite(int64_t channels, int64_t squeezed)
      : reduce(child("conv_reduce", nn::Conv2d(channels, squeezed, 1))),
        expand(child("conv_expand", nn::Conv2d(squeezed, channels, 1))) {}
  Tensor forward(const Tensor& x) override {
    return x * hardsigmoid(expand(relu(reduce(adaptive_avg_pool2d(x, 1)))));
  }

  nn::Child reduce;
  nn::Child expand;
};

// Adds its input to what its layers make of it.
struct Residual : nn::Sequential {
  explicit Residual(nn::Sequential layers) : Sequential(std::move(layers)) {}
  Tensors forward_many(const Tensors& inputs) override {
    return {Sequential::forward_many(inputs)[0] + inputs[0]};
  }
};

struct Bottleneck {
  int64_t in = 0;
  int64_t expanded = 0;
  int64_t out = 0;
  int64_t kernel = 3;
  int64_t stride = 1;
  Activation activation = relu6;
  int64_t squeezed = 0;  // The channels within its gate, or 0 for no gate.
};

nn::AnyLayer block(const Bottleneck& b) {
  nn::Sequential layers;
  const bool expands = b.expanded != b.in;
  if (expands) add_normalized(layers, "conv_pw", conv(b.in, b.expanded), "bn1", b.activation);
  add_normalized(layers, "conv_dw", conv(b.expanded, b.expanded, b.kernel, b.stride, b.expanded),
                 expands ? "bn2" : "bn1", b.activation);
  if (b.squeezed > 0) layers.add("se", SqueezeExcite(b.expanded, b.squeezed));
  add_normalized(layers, expands ? "conv_pwl" : "conv_pw", conv(b.expanded, b.out),
                 expands ? "bn3" : "bn2");
  if (b.in == b.out && b.stride == 1) return Residual(std::move(layers));
  return layers;
}

nn::Sequential stage(const std::vector<Bottleneck>& bottlenecks) {
  nn::Sequential blocks;
  for (const Bottleneck& bottleneck : bottlenecks) blocks.add(block(bottleneck));
  return blocks;
}

// Of MobileNetV2: each block expands six times, and only the first has a stride.
nn::Sequential sixfold_stage(int64_t in, int64_t out, size_t count, int64_t stride) {
  std::vector<Bottleneck> bottlenecks(count, {out, 6 * out, out});
  bottlenecks[0] = {in, 6 * in, out, 3, stride};
  return stage(bottlenecks);
}

}  // namespace

nn::Sequential mobilenet_v2() {
  nn::Sequential net;
  add_normalized(net, "conv_stem", conv(3, 32, 3, 2), "bn1", relu6);
  net.add("blocks", nn::Sequential(stage({{32, 32, 16}}), sixfold_stage(16, 24, 2, 2),
                                   sixfold_stage(24, 32, 3, 2), sixfold_stage(32, 64, 4, 2),
                                   sixfold_stage(64, 96, 3, 1), sixfold_stage(96, 160, 3, 2),
                                   sixfold_stage(160, 320, 1, 1)));
  add_normalized(net, "conv_head", conv(320, 1280), "bn2", relu6);
  net.add("global_pool", nn::AdaptiveAvgPool2d(1));
  net.add("flatten", nn::Flatten());
  net.add("classifier", nn::Linear(1280, 1000));
  return net;
}

nn::Sequential mobilenet_v3() {
  nn::Sequential net;
  add_normalized(net, "conv_stem", conv(3, 16, 3, 2), "bn1", hardswish);
  nn::Sequential stages;
  stages.add(stage({{16, 16, 16, 3, 2, relu, 8}}));
  stages.add(stage({{16, 72, 24, 3, 2, relu}, {24, 88, 24, 3, 1, relu}}));
  stages.add(stage({{24, 96, 40, 5, 2, hardswish, 24},
                    {40, 240, 40, 5, 1, hardswish, 64},
                    {40, 240, 40, 5, 1, hardswish, 64}}));
  stages.add(stage({{40, 120, 48, 5, 1, hardswish, 32}, {48, 144, 48, 5, 1, hardswish, 40}}));
  stages.add(stage({{48, 288, 96, 5, 2, hardswish, 72},
                    {96, 576, 96, 5, 1, hardswish, 144},
                    {96, 576, 96, 5, 1, hardswish, 144}}));
  nn::Sequential widening;
  add_normalized(widening, "conv", conv(96, 576), "bn1", hardswish);
  stages.add(nn::Sequential()).as<nn::Sequential>().add(std::move(widening));
  net.add("blocks", std::move(stages));
  net.add("global_pool", nn::AdaptiveAvgPool2d(1));
  net.add("conv_head", nn::Conv2d(576, 1024, 1));
  net.add("act2", nn::Hardswish());
  net.add("flatten", nn::Flatten());
  net.add("classifier", nn::Linear(1024, 1000));
  return net;
}

nn::Sequential dscnn() {
  constexpr int64_t kWidth = 64;
  nn::Sequential net;
  const auto add_block = [&](nn::Conv2d layer) {
    net.add(std::move(layer));
    net.add(nn::BatchNorm2d(kWidth));
    net.add(nn::ReLU());
  };
  add_block(nn::Conv2d(1, kWidth, {10, 4}, {.stride = 2, .padding = {5, 1}, .bias = false}));
  for (int i = 0; i < 4; ++i) {
    add_block(conv(kWidth, kWidth, 3, 1, kWidth));
    add_block(conv(kWidth, kWidth));
  }
  net.add(nn::AdaptiveAvgPool2d(1));
  net.add(nn::Flatten());
  net.add(nn::Linear(kWidth, 12));
  return net;
}

}  // namespace networks
