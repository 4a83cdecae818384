#include "quant/fit/fit_cases.hpp"

using namespace stepgrad;
using namespace stepgrad::testing;
using namespace stepgrad::quant;

namespace {

// Every op that scales pass through, and some that they do not.
struct Mixed : nn::Layer {
  Tensor forward(const Tensor& image) override {
    Tensor x = max_pool2d(relu(norm(stem(image))), 2);
    x = relu(x + grouped(relu6(depthwise(pad(x, {1, 1, 1, 1})) * 1)));
    x = relu6(up(x));
    x = x * sigmoid(gate(mean(x, {2, 3}, {.keepdim = true})));
    x = hardswish(before_table(avg_pool2d(x, 2)));
    return head(relu(hidden(flatten(mean(relu(last(x)), {2, 3}, {.keepdim = true}), 1))));
  }

  nn::Child stem = child("stem", nn::Conv2d(3, 8, 3, {.padding = 1, .bias = false}));
  nn::Child norm = child("norm", nn::BatchNorm2d(8));
  nn::Child depthwise = child("depthwise", nn::Conv2d(8, 8, 3, {.groups = 8}));
  nn::Child grouped = child("grouped", nn::Conv2d(8, 8, 1, {.groups = 2}));
  nn::Child up = child("up", nn::ConvTranspose2d(8, 6, 2, {.stride = 2, .groups = 2}));
  nn::Child gate = child("gate", nn::Conv2d(6, 6, 1));
  nn::Child before_table = child("before_table", nn::Conv2d(6, 6, 1));
  nn::Child last = child("last", nn::Conv2d(6, 8, 1));
  nn::Child hidden = child("hidden", nn::Linear(8, 8));
  nn::Child head = child("head", nn::Linear(8, 3));
};

Tensor weight_of(nn::Layer& net, const std::string& path) {
  return clone(detach(net.state_dict().tensors.at(path + ".weight")));
}

double int8_error(GraphLayer& graph, const Tensor& x, const Tensor& wanted) {
  place_quanters(graph, presets::calibrated_int8());
  calibrate_on(graph, x);
  convert(graph);
  return mean_square(graph(x) - wanted);
}

}  // namespace

TEST_CASE("equalize: the model computes the same from other weights") {
  manual_seed(0);
  Mixed net;
  const Tensor x = 3 * randn({64, 3, 8, 8});
  const auto graph = thaw(freeze(net, x));
  equalize(*graph, feeding(*graph, x, 24));
  CHECK(close(outputs_of(*graph, x), outputs_of(net, x), 1e-4));
  for (const char* path :
       {"norm", "depthwise", "grouped", "up", "gate", "before_table", "last", "hidden", "head"}) {
    INFO(std::string(path));
    CHECK_FALSE(close(weight_of(*graph, path), weight_of(net, path), 1e-3));
  }
  CHECK(identical(weight_of(*graph, "stem"), weight_of(net, "stem")));
}

TEST_CASE("equalize: channels that were scaled apart quantize about as well as before") {
  const Tensor factors = pow(10, arange(8) / 2 - 2);
  for (const int64_t groups : {1, 8}) {
    manual_seed(0);
    const Tensor x = randn({64, 3, 6, 6});
    nn::Sequential net(nn::Conv2d(3, 8, 1), nn::ReLU(), nn::Conv2d(8, 8, 3, {.groups = groups}));
    const Tensor wanted = outputs_of(net, x);
    const double balanced = int8_error(*thaw(freeze(net, x)), x, wanted);
    {
      const NoGrad unrecorded;
      const nn::Conv2d& maker = net[0]->as<nn::Conv2d>();
      const Tensor& reader = net[2]->as<nn::Conv2d>().weight;
      maker.weight.copy_from(maker.weight * reshape(factors, {8, 1, 1, 1}));
      maker.bias.copy_from(maker.bias * factors);
      reader.copy_from(reader / reshape(factors, {groups, -1, 1, 1}));
    }
    CHECK(int8_error(*thaw(freeze(net, x)), x, wanted) > 1000 * balanced);
    const auto graph = thaw(freeze(net, x));
    equalize(*graph, feeding(*graph, x));
    CHECK(int8_error(*graph, x, wanted) < 8 * balanced);
  }
}

TEST_CASE(
    "equalize: a channel that meets ReLU6's bound keeps its scale, and none is brought there") {
  nn::Sequential net(nn::Conv2d(tensor({10.0F, 0.01F, 0.0F}, {3, 1, 1, 1})), nn::ReLU6(),
                     nn::Conv2d(ones({3, 1, 1, 1}), {}, {.groups = 3}));
  const Tensor x = reshape(arange(513) / 256 - 1, {-1, 1, 1, 1});
  const auto graph = thaw(freeze(net, x));
  equalize(*graph, feeding(*graph, x));
  const std::vector<float> gains = weight_of(*graph, "0").to_vector();
  CHECK(gains[0] == 10);
  CHECK(gains[1] > 1);
  CHECK(close(outputs_of(*graph, 1.4 * x), outputs_of(net, 1.4 * x)));
}

TEST_CASE("equalize: at full strength the ranges become equal, and at none they stay") {
  nn::Sequential net(nn::Linear(tensor({1.0F, 100.0F}, {2, 1})), nn::Linear(ones({1, 2})));
  const Tensor x = randn({100'000, 1});
  const auto gains_at = [&](double strength) {
    const auto graph = thaw(freeze(net, x));
    equalize(*graph, feeding(*graph, x, x.size(0)), {.strength = strength});
    return reshape(weight_of(*graph, "0"), {2});
  };
  // But for the room that is kept for larger values.
  CHECK(close(gains_at(1), tensor({100.0F, 100.0F}), 0.1));
  CHECK(close(gains_at(0), tensor({1.0F, 100.0F})));
  CHECK(fails([&] { gains_at(1.5); }, {"strength", "from 0 to 1"}));
}

TEST_CASE("equalize: few samples stretch no channel so far that others are clipped") {
  for (const int64_t samples : {1, 3, 16, 100}) {
    INFO(samples);
    manual_seed(0);
    nn::Sequential net(nn::Linear(20, 64), nn::ReLU6(), nn::Linear(64, 4));
    const Tensor x = randn({samples, 20});
    const Tensor unseen = randn({1000, 20});
    const Tensor wanted = outputs_of(net, unseen);
    const auto error = [&](bool equalizes) {
      const auto graph = thaw(freeze(net, x));
      if (equalizes) equalize(*graph, feeding(*graph, x), {.strength = 0.75});
      CHECK(close(outputs_of(*graph, unseen), wanted));
      prepare(*graph, {.rules = {{by_name("2"), with_weight_bits(8).activation}}});
      calibrate_on(*graph, x);
      return mean_square(outputs_of(*graph, unseen) - wanted);
    };
    CHECK(error(true) < 1.5 * error(false));
  }
}

TEST_CASE("equalize: tied weights and values that are outputs stay as they are") {
  struct Net : nn::Layer {
    Tensors forward_many(const Tensors& x) override {
      const Tensor features = relu(first(x[0]));
      return {features, last(relu(twice(relu(twice(features)))))};
    }
    nn::Child first = child("first", nn::Linear(4, 4));
    nn::Child twice = child("twice", nn::Linear(4, 4));
    nn::Child last = child("last", nn::Linear(4, 2));
  } net;
  const Tensor x = randn({32, 4});
  const auto graph = thaw(freeze(net, x));
  const Snapshot before(*graph);
  equalize(*graph, [&] { (*graph)(Tensors{x}); });
  CHECK(before.unchanged());
}

TEST_CASE("equalize: no factor passes a quanter that stands outside any slot") {
  nn::Sequential net = small_mlp();
  const Tensor x = randn({32, 6});
  const auto graph = thaw(freeze(net, x));
  graph->replace("0", nn::Sequential(nn::Linear(6, 5), lsq_plus_act()(Site{})));
  const Snapshot before(*graph);
  equalize(*graph, feeding(*graph, x));
  CHECK(before.unchanged());
}

TEST_CASE("equalize: a failure names its cause and changes nothing") {
  nn::Sequential net = small_mlp();
  const Tensor x = randn({32, 6});
  const auto graph = thaw(freeze(net, x));
  const Snapshot before(*graph);
  CHECK(fails([&] { equalize(*graph, feeding(*graph, x * INFINITY)); }, {"NaN or infinity"}));
  CHECK(
      fails([&] { equalize(*graph, [&] { (*graph)(x), graph->find("0")(x); }); }, {"whole model"}));
  CHECK(before.unchanged());
  place_quanters(*graph, presets::calibrated_int8());
  CHECK(fails([&] { equalize(*graph, feeding(*graph, x)); }, {"prepared already"}));
}
