#include "models.hpp"

#include <algorithm>

using namespace stepgrad;

namespace models {
namespace {

// A convolution without bias, padded unless it is given, and BatchNorm.
struct ConvNorm : nn::Layer {
  ConvNorm(nn::Conv2d given, int64_t out)
      : conv(child("conv", std::move(given))), norm(child("norm", nn::BatchNorm2d(out))) {}
  ConvNorm(int64_t in, int64_t out, int64_t kernel = 3, int64_t stride = 1, int64_t groups = 1)
      : ConvNorm(
            nn::Conv2d(in, out, kernel,
                       {.stride = stride, .padding = kernel / 2, .groups = groups, .bias = false}),
            out) {}
  Tensor forward(const Tensor& x) override { return norm(conv(x)); }

  nn::Child conv;
  nn::Child norm;
};

// A layer that knows the options, for its members' sizes and its activation.
struct Part : nn::Layer {
  explicit Part(const Options& chosen) : options(chosen) {}
  Tensor act(const Tensor& x) const { return options.activation(x); }
  Options options;
};

// Halves each side that has more than one pixel left.
Tensor pool(const Tensor& x) {
  return max_pool2d(x, {std::min<int64_t>(x.size(2), 2), std::min<int64_t>(x.size(3), 2)});
}
Pair halved(Pair size) {
  return {std::max<int64_t>(size.h / 2, 1), std::max<int64_t>(size.w / 2, 1)};
}

struct Mlp : Part {
  using Part::Part;
  nn::Child fc1 = child("fc1", nn::Linear(options.channels* options.image.h* options.image.w, 256));
  nn::Child fc2 = child("fc2", nn::Linear(256, 256));
  nn::Child fc3 = child("fc3", nn::Linear(256, options.classes));

  Tensor forward(const Tensor& x) override { return fc3(act(fc2(act(fc1(flatten(x, 1)))))); }
};

struct ConvNet : Part {
  using Part::Part;
  nn::Child block1 = child("block1", ConvNorm(options.channels, 32));
  nn::Child block2 = child("block2", ConvNorm(32, 64));
  Pair pooled = halved(halved(options.image));
  nn::Child fc1 = child("fc1", nn::Linear(64 * pooled.h * pooled.w, 128));
  nn::Child fc2 = child("fc2", nn::Linear(128, options.classes));

  Tensor forward(const Tensor& x) override {
    const Tensor y = pool(act(block2(pool(act(block1(x))))));
    return fc2(act(fc1(flatten(y, 1))));
  }
};

// A 3x3 convolution that pads only a side of fewer than 3 pixels, and the size that it leaves.
Pair least_padding(Pair size) { return {size.h < 3 ? 1 : 0, size.w < 3 ? 1 : 0}; }
ConvNorm unpadded(int64_t in, int64_t out, Pair size) {
  return {nn::Conv2d(in, out, 3, {.padding = least_padding(size), .bias = false}), out};
}
Pair shrunk(Pair size) {
  const Pair padding = least_padding(size);
  return {size.h + 2 * padding.h - 2, size.w + 2 * padding.w - 2};
}

// Small enough for a microcontroller with 16 KiB of flash and 4 KiB of RAM.
struct Tiny : Part {
  using Part::Part;
  Pair pooled_once = halved(options.image);
  Pair pooled_twice = halved(shrunk(shrunk(pooled_once)));
  Pair last = shrunk(pooled_twice);
  nn::Child block1 = child("block1", ConvNorm(options.channels, 8));
  nn::Child block2 = child("block2", unpadded(8, 16, pooled_once));
  nn::Child block3 = child("block3", unpadded(16, 24, shrunk(pooled_once)));
  nn::Child block4 = child("block4", unpadded(24, 32, pooled_twice));
  nn::Child fc = child("fc", nn::Linear(32 * last.h * last.w, options.classes));

  Tensor forward(const Tensor& x) override {
    const Tensor y = pool(act(block3(act(block2(pool(act(block1(x))))))));
    return fc(flatten(act(block4(y)), 1));
  }
};

struct BasicBlock : Part {
  BasicBlock(int64_t in, int64_t out, const Options& chosen)
      : Part(chosen),
        conv1(child(
            "conv1",
            nn::Conv2d(in, out, 3, {.stride = in == out ? 1 : 2, .padding = 1, .bias = false}))),
        norm1(child("norm1", nn::BatchNorm2d(out))),
        conv2(child("conv2", nn::Conv2d(out, out, 3, {.padding = 1, .bias = false}))),
        norm2(child("norm2", nn::BatchNorm2d(out))),
        shortcut(child("shortcut", in == out ? nn::AnyLayer(nullptr) : ConvNorm(in, out, 1, 2))) {}

  Tensor forward(const Tensor& x) override {
    const Tensor y = norm2(conv2(act(norm1(conv1(x)))));
    return act(y + shortcut(x));
  }

  nn::Child conv1;
  nn::Child norm1;
  nn::Child conv2;
  nn::Child norm2;
  nn::Child shortcut;
};

struct SeparableBlock : Part {
  SeparableBlock(int64_t in, int64_t out, int64_t stride, const Options& chosen)
      : Part(chosen),
        depthwise(child("depthwise", ConvNorm(in, in, 3, stride, in))),
        pointwise(child("pointwise", ConvNorm(in, out, 1))) {}

  Tensor forward(const Tensor& x) override { return act(pointwise(act(depthwise(x)))); }

  nn::Child depthwise;
  nn::Child pointwise;
};

// A stem, blocks, the mean over all pixels, and a linear head.
struct PooledNet : Part {
  PooledNet(int64_t first_width, nn::Sequential body, int64_t last_width, const Options& chosen)
      : Part(chosen),
        stem(child("stem", ConvNorm(options.channels, first_width))),
        blocks(child("blocks", std::move(body))),
        head(child("head", nn::Linear(last_width, options.classes))) {}

  Tensor forward(const Tensor& x) override {
    return head(flatten(adaptive_avg_pool2d(blocks(act(stem(x))), 1), 1));
  }

  nn::Child stem;
  nn::Child blocks;
  nn::Child head;
};

PooledNet resnet20(const Options& options) {
  nn::Sequential blocks;
  int64_t in = 16;
  for (const int64_t out : {16, 16, 16, 32, 32, 32, 64, 64, 64}) {
    blocks.add(BasicBlock(std::exchange(in, out), out, options));
  }
  return {16, std::move(blocks), in, options};
}

PooledNet mobilenet(const Options& options) {
  nn::Sequential blocks;
  int64_t in = 32;
  for (const auto& [out, stride] : {std::pair{64, 1}, {128, 2}, {128, 1}, {256, 2}, {256, 1}}) {
    blocks.add(SeparableBlock(std::exchange(in, out), out, stride, options));
  }
  return {32, std::move(blocks), in, options};
}

}  // namespace

std::shared_ptr<nn::Layer> make(const std::string& name, const Options& options) {
  if (name == "mlp") return std::make_shared<Mlp>(options);
  if (name == "convnet") return std::make_shared<ConvNet>(options);
  if (name == "resnet20") return std::make_shared<PooledNet>(resnet20(options));
  if (name == "mobilenet") return std::make_shared<PooledNet>(mobilenet(options));
  if (name == "tiny") return std::make_shared<Tiny>(options);
  throw Error("there is no model \"" + name +
              "\"; choose mlp, convnet, resnet20, mobilenet or tiny");
}

std::pair<std::string, std::string> outer_layers(const std::string& name) {
  if (name == "mlp") return {"fc1", "fc3"};
  if (name == "convnet") return {"block1.conv", "fc2"};
  if (name == "tiny") return {"block1.conv", "fc"};
  return {"stem.conv", "head"};
}

}  // namespace models
