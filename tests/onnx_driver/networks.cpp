// Whole networks, trained for long enough that steps, zero points and statistics have moved.
#include "cases.hpp"
#include "data/dataset.hpp"
#include "models.hpp"

using namespace stepgrad;

namespace {

nn::Sequential conv_norm(int64_t in, int64_t out) {
  return nn::Sequential(nn::Conv2d(in, out, 3, {.padding = 1, .bias = false}),
                        nn::BatchNorm2d(out));
}

struct Block : nn::Layer {
  nn::Child first = child("first", conv_norm(8, 8));
  nn::Child second = child("second", conv_norm(8, 8));
  nn::Child branch = child("branch", quant::Stub());
  nn::Child add = child("add", quant::Add());

  Tensor forward(const Tensor& x) override { return relu(add(branch(second(relu(first(x)))), x)); }
};

struct Residual : nn::Layer {
  nn::Child stem = child("stem", conv_norm(1, 8));
  nn::Child fork = child("fork", quant::Stub());
  nn::Child blocks = child("blocks", nn::Sequential(Block(), Block()));
  nn::Child head = child("head", nn::Linear(8 * 7 * 7, 10));

  Tensor forward(const Tensor& x) override {
    return head(flatten(blocks(fork(max_pool2d(relu(stem(x)), 4))), 1));
  }
};

// It knows nothing of quanters, which are placed on its graph.
struct Gated : nn::Layer {
  nn::Child stem = child("stem", conv_norm(1, 8));
  nn::Child body = child("body", conv_norm(8, 8));
  nn::Child excite = child("excite", nn::Conv2d(8, 8, 1));
  nn::Child side = child("side", conv_norm(8, 8));
  nn::Child head = child("head", nn::Conv2d(16, 10, 5));

  Tensor forward(const Tensor& x) override {
    const Tensor a = max_pool2d(relu(stem(x)), 4);
    const Tensor b = hardswish(body(a) + a);
    const Tensor c = interpolate(b * sigmoid(excite(adaptive_avg_pool2d(b, 1))), {10, 10});
    return flatten(head(avg_pool2d(concat({c, relu(side(c))}, 1), 2)), 1);
  }
};

std::shared_ptr<nn::Layer> make(const std::string& name, const Tensor& example) {
  if (name == "residual") return std::make_shared<Residual>();
  if (name != "placed") return models::make(name);
  Gated written;
  std::shared_ptr<nn::Layer> graph = quant::thaw(quant::freeze(written, example));
  nn::freeze_batch_norm(*graph, false);
  return graph;
}

void train(nn::Layer& net, const datasets::Samples& digits, int steps) {
  optim::AdamW adamw(net.parameters(), {.lr = 5e-3});
  optim::Schedule schedule = optim::one_cycle(adamw, {.total_steps = steps});
  for (const auto& [x, y] : digits.loader({.batch_size = 16, .shuffle = true})) {
    adamw.zero_grad();
    backward(cross_entropy(net(x), y));
    adamw.step();
    schedule.step();
    if (--steps == 0) break;
  }
}

}  // namespace

void write_network(const std::string& name) {
  const datasets::Dataset data = datasets::read(STEPGRAD_SOURCE_DIR "/examples/mnist_sample");
  const Tensor images = (*data.test.loader({.batch_size = 100}).begin()).input;
  for (const int bits : {32, 8, 4, 2}) {
    const std::shared_ptr<nn::Layer> net = make(name, images);
    if (bits <= 8) {
      quant::Config config = quant::presets::lsq_plus(bits, bits);
      const auto [first, last] = name == "residual" || name == "placed"
                                     ? std::pair<std::string, std::string>("stem", "head")
                                     : models::outer_layers(name);
      for (const std::string& layer : {first, last})
        config.rules.push_back(
            {quant::by_name(layer), quant::lsq_plus_act(), quant::lsq_plus_weight()});
      if (name == "placed") {
        quant::place_quanters(net->as<quant::GraphLayer>(), config);
      } else {
        quant::prepare(*net, config);
      }
    }
    train(*net, data.train, bits <= 8 ? 100 : 10);
    if (bits <= 8) quant::convert(*net);
    write_layer(fmt::format("{}_{}", name, bits), *net, {images});
    if (bits == 4) write_layer(name + "_nibbles", *net, {images}, {.onnx = {.int4 = true}});
  }
}
