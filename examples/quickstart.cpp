// Trains, converts and exports a small network. The README shows the heart of it.
#include <iostream>

#include <stepgrad/stepgrad.hpp>

using namespace stepgrad;

struct Net : nn::Layer {
  nn::Child conv = child("conv", nn::Conv2d(1, 32, 3, {.padding = 1}));
  nn::Child norm = child("norm", nn::BatchNorm2d(32));
  nn::Child head = child("head", nn::Linear(6272, 10));
  Tensor forward(const Tensor& x) override {
    return head(flatten(max_pool2d(relu(norm(conv(x))), 2), 1));
  }
};

int main() try {
  const Tensor images = load_idx("examples/mnist_sample/train-images-idx3-ubyte.gz");
  const Tensor labels = load_idx("examples/mnist_sample/train-labels-idx1-ubyte.gz");
  nn::Loader loader(nn::TensorDataset(unsqueeze(images, 1), labels, {.divisor = 255}),
                    {.batch_size = 128, .shuffle = true});

  Net net;
  quant::prepare(net, {.activation = quant::lsq_plus_act({.bits = 4}),
                       .weight = quant::lsq_plus_weight({.bits = 4})});
  optim::AdamW adamw(net.parameters(), {.lr = 1e-3});
  for (const auto& [x, y] : loader) {
    adamw.zero_grad();
    backward(cross_entropy(net(x), y));
    adamw.step();
  }

  const Tensor x = (*loader.begin()).input;
  net.eval();
  const Tensor trained = net(x);
  quant::convert(net);
  const quant::Model model = quant::freeze(net, x);
  model.save("net.safetensors");
  model.export_onnx("net.onnx");
  std::cout << "largest difference: " << max(abs(model(x) - trained)).item() << '\n';
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
