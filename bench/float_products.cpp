// How far the engine's logits lie from the trained convnet's when its products run in float.
#include <fmt/format.h>

#include "logits.hpp"
#include "models.hpp"

using namespace stepgrad;

namespace {

constexpr int64_t kSteps = 100;

void measure(const std::string& name, const quant::Config& config, const datasets::Dataset& data) {
  set_num_threads(1);
  manual_seed(0);
  const auto net = models::make("convnet");
  quant::prepare(*net, config);
  optim::AdamW adamw(net->parameters(), {.lr = 1e-3});
  nn::Loader loader = data.train.loader({.batch_size = 32, .shuffle = true});
  for (const auto& [x, y] : loader) {
    adamw.zero_grad();
    backward(cross_entropy((*net)(x), y));
    adamw.step();
    if (loader.position() == kSteps) break;
  }
  net->eval();
  const Tensor trained = logits(*net, data.test, 128, 1);
  quant::convert(*net);
  const quant::Model engine = quant::freeze(*net, (*loader.begin()).input);

  const Tensor single = logits(engine, data.test, 1, 1);
  const Tensor gap =
      maximum(abs(single - trained), abs(logits(engine, data.test, 37, 2) - trained));
  const auto count = [](const Tensor& flags) { return sum(cast(flags, DType::Float32)).item(); };
  fmt::print("| {} | {:.1f} | {:.2g} | {} | {} |\n", name, max(abs(trained)).item(),
             max(gap).item(), count(max(gap, 1) > 1e-4),
             count(argmax(single, 1) != argmax(trained, 1)));
}

void measure_all(const datasets::Dataset& data) {
  using namespace quant;
  const QuanterFactory activation = lsq_plus_act({.bits = 4});
  const QuanterFactory weight = lsq_plus_weight({.bits = 4});
  fmt::print("Of {} images:\n\n", data.test.size());
  fmt::print("| configuration | largest logit | largest gap | gaps above 1e-4 | other answers |\n");
  fmt::print("|---|---|---|---|---|\n");
  measure("4 bits, real offsets", {lsq_plus_act({.bits = 4, .offset = Offset::Real}), weight},
          data);
  measure("4 bits, groups of 32",
          {activation, lsq_plus_weight({.bits = 4, .granularity = per_group(32)})}, data);
  measure("e4m3", {abs_max({{Encoding::E4M3}}), channel_wise_abs_max({Encoding::E4M3})}, data);
  measure("e5m2", {abs_max({{Encoding::E5M2}}), channel_wise_abs_max({Encoding::E5M2})}, data);
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 2) {
    fmt::print(stderr, "usage: float_products MNIST_FOLDER\n");
    return 2;
  }
  measure_all(datasets::read(argv[1]));
} catch (const std::exception& error) {
  fmt::print(stderr, "error: {}\n", error.what());
  return 1;
}
