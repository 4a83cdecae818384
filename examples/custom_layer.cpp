// An op and a layer of your own: checked, trained with LSQ+, converted and exported.
#include <fmt/format.h>

#include <cmath>

#include <stepgrad/stepgrad.hpp>

using namespace stepgrad;

namespace {

// An op with its own kernel: sin(x). It is a name and two lambdas.
Tensor map(const Tensor& x, float (*function)(float)) {
  std::vector<float> values = x.to_vector();
  for (float& value : values) value = function(value);
  return tensor(values, x.shape());
}

const Function sine(
    "sine", [](const Tensors& inputs) { return map(inputs[0], sinf); },
    [](const Tensors& inputs, const Tensor& /*output*/, const Tensor& grad) {
      return Tensors{grad * map(inputs[0], cosf)};
    });

// amplitude * sin(x W^T + phase). The two slots pass values through until `prepare` fills them.
struct Waves : quant::ConvertibleQuantedLayer {
  Waves(int64_t in, int64_t out)
      : frequency(parameter("frequency", nn::init::normal({out, in}))),
        phase(parameter("phase", nn::init::uniform({out}, -3, 3))),
        amplitude(parameter("amplitude", ones({out}))) {}

  Tensor forward(const Tensor& x) override {
    return amplitude * sine(linear(input_quanter(x), frequency_quanter(frequency), phase));
  }

  Tensor frequency;
  Tensor phase;
  Tensor amplitude;
  nn::Child input_quanter = activation_quanter("input_quanter");
  nn::Child frequency_quanter = weight_quanter("frequency_quanter", frequency);
};

// Points of the plane, and the ripple sin(2 x) * sin(y) at each.
nn::Example ripple(int64_t count) {
  const Tensor points = rand({count, 2}) * 4 - 2;
  return {points, sine(slice(points, 1, 0, 1) * 2) * sine(slice(points, 1, 1, 2))};
}

void train(nn::Layer& model, int steps) {
  model.train();
  optim::AdamW adamw(model.parameters(), {.lr = 1e-2});
  optim::Schedule schedule = optim::cosine(adamw, {.total_steps = steps});
  for (int step = 0; step < steps; ++step) {
    const auto [x, y] = ripple(256);
    adamw.zero_grad();
    backward(mse_loss(model(x), y));
    adamw.step();
    schedule.step();
  }
  model.eval();
}

void run(const std::filesystem::path& path) {
  Waves small(3, 4);
  Tensors leaves = small.parameters();
  leaves.push_back(randn({5, 3}).set_requires_grad());
  check_gradients([&] { return small(leaves.back()); }, leaves);
  fmt::print("the gradients match finite differences\n");

  nn::Sequential model(Waves(2, 64), nn::Linear(64, 1));
  const nn::Example test = ripple(2000);
  const auto show = [&](std::string_view stage, const Tensor& predicted) {
    fmt::print("{:13} error {:.5f}\n", stage, mse_loss(predicted, test.target).item());
  };
  show("untrained", model(test.input));
  train(model, 500);
  show("float", model(test.input));

  quant::prepare(model, quant::presets::lsq_plus(4, 8));
  train(model, 1000);
  show("4-bit weights", model(test.input));

  quant::convert(model);
  // The file holds the op's name only, so whoever freezes or loads the model registers it.
  register_op(sine);
  quant::freeze(model, test.input).save(path);
  const quant::Model saved = quant::Model::load(path);
  show("read back", saved(test.input));
  fmt::print("0.frequency is stored as {}\n",
             to_string(saved.quantized("0.frequency").grid.format));
}

}  // namespace

int main(int argc, char** argv) {
  try {
    run(argc > 1 ? argv[1] : "waves.safetensors");
  } catch (const std::exception& error) {
    fmt::print(stderr, "error: {}\n", error.what());
    return 1;
  }
}
