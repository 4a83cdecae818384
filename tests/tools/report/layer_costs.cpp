// The estimates against what switching the quanters on and off really does.
#include "train/layer_costs.hpp"

#include <map>

#include "quant/fixtures.hpp"

namespace stepgrad::testing {
namespace {

using train::Baseline;

train::CostSamples samples_of(const Tensor& x, bool classifier) {
  return {std::make_shared<nn::TensorDataset>(x, zeros({x.size(0)})), classifier};
}

// Layer "2" has the fewest bits.
nn::Sequential uneven_net(const Tensor& x) {
  manual_seed(1);
  nn::Sequential net;
  net.add("0", nn::Linear(12, 32));
  net.add("1", nn::ReLU());
  net.add("2", nn::Linear(32, 32));
  net.add("3", nn::Dropout(0.5F));
  net.add("4", nn::Linear(32, 5, {.bias = false}));
  quant::Config config = quant::presets::lsq_plus(6, 6);
  config.rules.push_back({quant::by_name("2"), {}, quant::lsq_plus_weight({.bits = 4})});
  config.rules.push_back({quant::by_name("4"), quant::lsq_plus_act(), quant::lsq_plus_weight()});
  quant::prepare(net, config);
  calibrate_on(net, x);
  return net;
}

Tensor with_only(nn::Layer& net, const std::string& layer, const Tensor& x) {
  const NoGrad unrecorded;
  net.eval();
  quant::enable_quanters(net, false);
  if (!layer.empty()) quant::enable_quanters(net.find(layer));
  const Tensor y = net(x);
  quant::enable_quanters(net);
  return y;
}

double power(const Tensor& x) { return sum(x * x).item(); }

}  // namespace

TEST_CASE("a layer's estimated SNR is that of the model with only this layer quantized") {
  const Tensor x = Generator(2).normal({256, 12});
  nn::Sequential net = uneven_net(x);
  const train::LayerCosts costs = measure_costs(net, Baseline::FloatModel, samples_of(x, false));
  REQUIRE(costs.layers.size() == 3);
  CHECK(costs.samples == 256);
  CHECK(!costs.changed_answers);
  const train::LayerCost& worst = costs.layers[0];
  CHECK(worst.layer == "2");
  CHECK(worst.weight.bits == 4);
  CHECK(worst.input.bits == 6);
  CHECK(worst.weight.share > 3 * worst.input.share);
  CHECK(worst.bytes_at(4) == 32 * 32 / 2);

  const Tensor truth = with_only(net, "", x);
  double shares = 0;
  for (const train::LayerCost& cost : costs.layers) {
    const double snr = 10 * std::log10(power(truth) / power(with_only(net, cost.layer, x) - truth));
    CHECK_MESSAGE(std::abs(cost.snr_db - snr) < 1.5, cost.layer);
    shares += cost.share();
  }
  CHECK(shares == doctest::Approx(1));
}

TEST_CASE("a layer's estimate of changed answers is near their real share") {
  const Tensor x = Generator(2).normal({2048, 12}, 0, 3);
  nn::Sequential net = uneven_net(x);
  const train::LayerCost worst =
      measure_costs(net, Baseline::FloatModel, samples_of(x, true)).layers.at(0);
  const Tensor differs = argmax(with_only(net, "2", x), 1) != argmax(with_only(net, "", x), 1);
  const double changed = 100 * mean(cast(differs, DType::Float32)).item();
  REQUIRE(changed > 2);
  CHECK(worst.layer == "2");
  CHECK(worst.changed_answers.value_or(0) > changed / 1.5);
  CHECK(worst.changed_answers.value_or(0) < changed * 1.5);
}

TEST_CASE("as trained, latent weights far beyond the grid are no error") {
  const Tensor x = Generator(2).normal({64, 12});
  nn::Sequential net = uneven_net(x);
  quant::freeze_quanters(net);
  // Training may leave a weight that is clipped anywhere beyond the end of its grid.
  const Tensor weight = net.find("4").as<quant::QuantedProduct>().weight;
  weight.write<float>()[0] = 100;
  const auto worst = [&](Baseline baseline) {
    return measure_costs(net, baseline, samples_of(x, false)).layers.at(0).layer;
  };
  CHECK(worst(Baseline::FloatModel) == "4");
  CHECK(worst(Baseline::AsTrained) == "2");
}

TEST_CASE("measuring costs changes neither the model nor the random state, even when it fails") {
  const Tensor x = Generator(2).normal({8, 12});
  nn::Sequential net = uneven_net(x);
  net.train();
  net.find("0").eval();
  backward(sum(net(x)));
  const Tensor parameter = net.parameters().at(0);
  const Tensor grad = parameter.grad() * 1;
  const Snapshot before(net);
  const StateDict random = copy_of(default_generator().state_dict());
  for (const Baseline baseline : {Baseline::FloatModel, Baseline::AsTrained}) {
    CHECK(measure_costs(net, baseline, samples_of(x, true)).samples == 8);
    CHECK(fails(
        [&] {
          measure_costs(net, baseline, samples_of(zeros({8, 3}), true));
        },
        {"linear"}));
    CHECK(before.unchanged());
    CHECK(identical(parameter.grad(), grad));
    CHECK(identical(default_generator().state_dict(), random));
  }
}

TEST_CASE("the passes that measure costs do not grow with the layers or the samples") {
  const auto passes_for = [](int layers, int64_t samples) {
    nn::Sequential net;
    for (int i = 0; i < layers; ++i) net.add(std::to_string(i), nn::Linear(2, 2));
    const Tensor x = Generator(2).normal({samples, 2});
    quant::prepare(net, quant::presets::calibrated_int8());
    calibrate_on(net, x);
    int passes = 0;
    net.add_pre_hook([&](nn::Layer&, Tensors&) { ++passes; });
    CHECK(std::ssize(measure_costs(net, Baseline::FloatModel, samples_of(x, false)).layers) ==
          layers);
    return passes;
  };
  CHECK(passes_for(30, 8) == passes_for(1, 8));
  CHECK(passes_for(1, 100'000) < 300);
}

TEST_CASE("products of a graph pay for the quanter that they share, wherever it lies") {
  struct Forked : nn::Layer {
    nn::Child stem = child("stem", nn::Linear(6, 6));
    nn::Child left = child("left", nn::Linear(6, 6));
    nn::Child right = child("right", nn::Linear(6, 6));
    nn::Child head = child("head", nn::Linear(6, 2));
    Tensor forward(const Tensor& x) override {
      const Tensor y = relu(stem(x));
      return head(left(y) + right(y));
    }
  } original;
  const Tensor x = Generator(2).normal({32, 6});
  const auto net = quant::thaw(quant::freeze(original, x));
  quant::place_quanters(*net, quant::presets::lsq_plus(8, 4));
  calibrate_on(*net, x);
  std::map<std::string, train::LayerCost> costs;
  for (const auto& cost : measure_costs(*net, Baseline::FloatModel, samples_of(x, false)).layers)
    costs[cost.layer] = cost;
  CHECK(costs.at("left").input.bits == 4);
  CHECK(costs.at("left").input.share > 0);
  CHECK(costs.at("left").input.share == costs.at("right").input.share);
  // What feeds the sum has rows of its own.
  CHECK(std::ranges::any_of(costs, [](const auto& entry) { return entry.second.weights == 0; }));
}

}  // namespace stepgrad::testing
