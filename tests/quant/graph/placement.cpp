#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "quant/nets/exact.hpp"

using namespace stepgrad;
using namespace stepgrad::testing;

namespace {

const Shape kSample = {3, 8, 8};
using Widths = std::map<std::string, int>;
using Names = std::vector<std::string>;

// A stem, two residual blocks, a gate, a concatenation and an average, with no thought of quanters.
struct Branching : nn::Layer {
  Tensor forward(const Tensor& x) override {
    const Tensor a = max_pool2d(relu(norm(stem(x))), 3, {.stride = 1, .padding = 1});
    const Tensor b = relu(second(relu(first(a))) + a);
    const Tensor main_path = wider(b);
    const Tensor c = hardswish(main_path + shortcut(b));
    const Tensor gate = sigmoid(excite(mean(c, {2, 3}, {.keepdim = true})));
    const Tensor d = c * gate;
    const Tensor e = concat({relu(left(d)), relu(right(avg_pool2d(d, 3, {1, 1})))}, 1);
    return head(flatten(adaptive_avg_pool2d(e, 1), 1));
  }

  nn::Child stem = child("stem", nn::Conv2d(3, 4, 3, {.padding = 1}));
  nn::Child norm = child("norm", nn::BatchNorm2d(4));
  nn::Child first = child("first", nn::Conv2d(4, 4, 3, {.padding = 1}));
  nn::Child second = child("second", nn::Conv2d(4, 4, 3, {.padding = 1}));
  nn::Child wider = child("wider", nn::Conv2d(4, 6, 3, {.padding = 1}));
  nn::Child shortcut = child("shortcut", nn::Conv2d(4, 6, 1));
  nn::Child excite = child("excite", nn::Conv2d(6, 6, 1));
  nn::Child left = child("left", nn::Conv2d(6, 3, 1));
  nn::Child right = child("right", nn::Conv2d(6, 2, 1));
  nn::Child head = child("head", nn::Linear(5, 4));
};

std::shared_ptr<quant::GraphLayer> thawed(nn::Layer& model, const Shape& sample = kSample) {
  return quant::thaw(quant::freeze(model, samples(1, sample)));
}

std::shared_ptr<quant::GraphLayer> branching() {
  manual_seed(1);
  Branching model;
  return thawed(model);
}

void train_a_little(nn::Layer& model, const Shape& sample = kSample) {
  optim::SGD optimizer(model.parameters(), {.lr = 1e-3});
  for (uint64_t step = 0; step < 3; ++step) {
    optimizer.zero_grad();
    const Tensor y = model(samples(8, sample, step));
    backward(mean(y * y));
    optimizer.step();
  }
}

// The width of each activation's quanter, by the layer that it is in.
Widths widths_of(nn::Layer& model) {
  Widths widths;
  for (const auto& entry : model.named_layers()) {
    const auto* quanter = dynamic_cast<const quant::Quanter*>(entry.second);
    if (quanter != nullptr && !quanter->site().weight_shape)
      widths[entry.first.substr(0, entry.first.rfind('.'))] = quanter->spec().format.bits;
  }
  return widths;
}

quant::Rule width(const std::string& name, int bits) {
  return {quant::by_name(name), quant::lsq_plus_act({.bits = bits})};
}

}  // namespace

TEST_CASE("each value between two steps gets one quanter, of 8 bits unless a product reads it") {
  const auto model = branching();
  quant::place_quanters(*model, quant::presets::lsq_plus(4, 4));
  CHECK(widths_of(*model) == Widths{{"stem", 4},
                                    {"first_input", 4},
                                    {"second", 4},
                                    {"second_output", 8},
                                    {"wider_input", 4},
                                    {"wider_output", 8},
                                    {"shortcut_output", 8},
                                    {"add_output", 8},
                                    {"hardswish_output", 8},
                                    {"excite", 4},
                                    {"excite_output", 8},
                                    {"sigmoid_output", 8},
                                    {"left_input", 4},
                                    {"right", 4},
                                    {"left_output", 8},
                                    {"right_output", 8},
                                    {"concat_output", 8},
                                    {"head_input", 4}});
  CHECK(model->input_quanter("shortcut").get() == model->input_quanter("wider").get());
}

TEST_CASE("a placed model has no step in float, and the engine gives its bits") {
  const std::vector<quant::Config> configs = {
      quant::presets::lsq_plus(4, 4), quant::presets::lsq_plus(2, 2),
      quant::presets::lsq_plus(8, 8), quant::presets::lsq_symmetric_int8(),
      quant::presets::calibrated_int8()};
  for (size_t i = 0; i < configs.size(); ++i) {
    INFO("config ", i);
    const auto model = branching();
    quant::place_quanters(*model, configs[i]);
    train_a_little(*model);
    // Observers pass values through until then.
    if (i + 1 == configs.size()) quant::convert(*model);
    const quant::Model engine = i + 1 == configs.size() ? quant::freeze(*model, samples(1, kSample))
                                                        : check_exact(*model, kSample);
    CHECK(identical(engine(samples(5, kSample)), (*model)(samples(5, kSample))));
    CHECK(kernel_names(engine, true) == Names{});
    const Names kernels = kernel_names(engine);
    CHECK(std::ranges::count(kernels, "table of hardswish+quantize") == 1);
    CHECK(std::ranges::count(kernels, "table of sigmoid+quantize") == 1);
    CHECK(std::ranges::count(kernels, "average") == 2);
  }
}

TEST_CASE("placed quanters at 8 bits stay close to the float model") {
  const auto model = branching();
  const Tensor x = samples(64, kSample);
  const Tensor expected = (*model)(x);
  // All-positive codes suit no value before a sum, so those get a zero point.
  for (const bool all_positive : {false, true}) {
    const auto placed = branching();
    quant::Config config = quant::presets::calibrated_int8();
    if (all_positive) {
      for (const std::string& product : placed->products())
        config.rules.push_back({quant::by_name(product), config.activation});
      config.activation = quant::min_max_observer({{Encoding::Unsigned, 3}});
    }
    quant::place_quanters(*placed, config);
    quant::calibrate(*placed, [&] { (*placed)(x); });
    quant::convert(*placed);
    CHECK(max(abs((*placed)(x)-expected)).item() < 0.01 * max(abs(expected)).item());
  }
}

TEST_CASE("a value takes the widest of its products' quanters, or what a rule for its Stub says") {
  const auto model = branching();
  quant::Config config = quant::presets::lsq_plus(4, 4);
  config.rules = {width("shortcut", 6), width("first", 2), width("second_output", 5),
                  width("left*", 3)};
  quant::place_quanters(*model, config);
  const Widths widths = widths_of(*model);
  CHECK(widths.at("wider_input") == 6);
  CHECK(widths.at("first_input") == 2);
  CHECK(widths.at("second_output") == 5);
  CHECK(widths.at("left_input") == 3);
  CHECK(widths.at("left_output") == 8);
}

TEST_CASE("a skipped product reads floats, and the others beside it keep their own quanters") {
  const auto model = branching();
  quant::Config config = quant::presets::lsq_plus(4, 4);
  config.rules = {quant::skip(quant::by_name("shortcut"))};
  quant::place_quanters(*model, config);
  CHECK_FALSE(widths_of(*model).contains("wider_input"));
  CHECK(widths_of(*model).at("wider") == 4);
  train_a_little(*model);
  CHECK(float_products(check_exact(*model, kSample)) == Names{"shortcut"});
}

TEST_CASE("formats that no integer step reads are not placed") {
  const auto model = branching();
  quant::place_quanters(*model, quant::presets::calibrated_fp8());
  Names layers;
  for (const auto& entry : widths_of(*model)) layers.push_back(entry.first);
  Names products = model->products();
  std::ranges::sort(products);
  CHECK(layers == products);

  const auto weights = branching();
  quant::place_quanters(*weights, quant::presets::weight_only(4, 2));
  CHECK(widths_of(*weights).empty());
}

TEST_CASE("linear layers with steps along the last axis keep their own quanters") {
  Net net;
  const nn::Child left = net.child("left", nn::Linear(6, 8));
  const nn::Child right = net.child("right", nn::Linear(6, 8));
  const nn::Child head = net.child("head", nn::Linear(8, 2));
  net.body = [&](const Tensors& x) { return Tensors{head(left(x[0]) + right(x[0]))}; };
  const auto model = thawed(net, {6});
  quant::place_quanters(*model, {quant::lsq({{Encoding::Signed, 4}, per_channel(-1)})});
  CHECK(widths_of(*model) == Widths{{"left", 4}, {"right", 4}, {"head", 4}});
  CHECK(model->input_quanter("left").as<quant::Quanter>().steps_shape() == Shape{6});
}

TEST_CASE("Stubs use a shared quanter too, or share a second where it has under 8 bits") {
  for (const int bits : {8, 4}) {
    INFO(bits, " bits");
    const auto model = branching();
    quant::place_quanters(*model, {quant::shared(quant::lsq_plus_act({.bits = bits}))});
    std::multiset<int> widths;
    for (const auto& entry : model->named_layers()) {
      if (const auto* quanter = dynamic_cast<const quant::Quanter*>(entry.second))
        widths.insert(quanter->spec().format.bits);
    }
    const std::multiset<int> wanted = bits == 8 ? std::multiset{8} : std::multiset{4, 8};
    CHECK(widths == wanted);
    CHECK(model->find("add_output.quanter").as<quant::Quanter>().spec().format.bits == 8);
  }
}

TEST_CASE("preparing again keeps the placement, and starts from the calibrated ranges") {
  const auto model = branching();
  const Tensor x = samples(32, kSample);
  quant::place_quanters(*model, quant::presets::calibrated_int8());
  quant::calibrate(*model, [&] { (*model)(x); });
  const Widths before = widths_of(*model);
  const auto step = [&] {
    return model->input_quanter("shortcut").as<quant::Quanter>().grid().scales.item();
  };
  const float calibrated = step();
  quant::prepare(*model, quant::presets::lsq_plus(8, 8));
  CHECK(widths_of(*model) == before);
  CHECK(step() == doctest::Approx(calibrated));
  quant::place_quanters(*model, quant::presets::lsq_plus(8, 8));
  CHECK(widths_of(*model) == before);
}

TEST_CASE("a placement that fails leaves the model as it was") {
  const auto model = branching();
  const std::string before = nn::summary(*model);
  quant::Config config = quant::presets::lsq_plus(4, 4);
  config.rules = {width("missing", 2)};
  CHECK(fails([&] { quant::place_quanters(*model, config); }, {"missing", "matches no layer"}));
  CHECK(nn::summary(*model) == before);
  const quant::Model frozen = quant::freeze(*model, samples(1, kSample));
  for (const quant::NodeInfo& node : frozen.nodes()) CHECK_FALSE(node.op.starts_with("integer_"));
}

TEST_CASE(
    "nothing is rounded for an op that needs floats, nor for the tail or the input's scaling") {
  Net net;
  const nn::Child embed = net.child("embed", nn::Linear(6, 8));
  const nn::Child norm = net.child("norm", nn::LayerNorm(8));
  const nn::Child up = net.child("up", nn::Linear(8, 16));
  const nn::Child down = net.child("down", nn::Linear(16, 8));
  const nn::Child head = net.child("head", nn::Linear(8, 2));
  net.body = [&](const Tensors& x) {
    const Tensor stream = embed(x[0] / 255 - 0.5);
    return Tensors{sigmoid(head(norm(stream + down(gelu(up(norm(stream))))))) * 10};
  };
  const auto model = thawed(net, {5, 6});
  quant::place_quanters(*model, quant::presets::lsq_plus(4, 4));
  CHECK(widths_of(*model) ==
        Widths{{"embed", 4}, {"up", 4}, {"up_output", 8}, {"down", 4}, {"head", 4}});
}

TEST_CASE("an output is not rounded for the sake of the layers behind it") {
  Net net;
  const nn::Child encode = net.child("encode", nn::Linear(6, 8));
  const nn::Child left = net.child("left", nn::Linear(8, 2));
  const nn::Child right = net.child("right", nn::Linear(8, 2));
  net.body = [&](const Tensors& x) {
    const Tensor features = encode(x[0]);
    return Tensors{features, left(features), right(features)};
  };
  const auto model = thawed(net, {6});
  quant::Config config = quant::presets::lsq_plus(2, 2);
  config.rules = {quant::skip(quant::by_name("encode"))};
  quant::place_quanters(*model, config);
  const Tensors x = {samples(9, {6})};
  CHECK(identical((*model)(x)[0], net(x)[0]));
  CHECK(widths_of(*model) == Widths{{"left_input", 2}});
}

TEST_CASE("an output behind a reshape and a sum in float read the value from before its quanter") {
  Net net;
  const nn::Child fc = net.child("fc", nn::Linear(12, 12));
  net.body = [&](const Tensors& x) {
    const Tensor features = flatten(x[0], 1);
    return Tensors{features, layer_norm(features + fc(features) * 0, {12})};
  };
  const auto model = thawed(net, {3, 2, 2});
  quant::place_quanters(*model, quant::presets::lsq_plus(2, 2));
  const Tensors x = {samples(9, {3, 2, 2})};
  CHECK(identical((*model)(x)[0], flatten(x[0], 1)));
  CHECK(identical((*model)(x)[1], layer_norm(flatten(x[0], 1), {12})));
}

TEST_CASE(
    "sums, gates and averages of convolutions stay on codes beside ops without integer form") {
  Net net;
  const auto conv = [&](const char* name) { return net.child(name, nn::Conv2d(3, 3, 1)); };
  const nn::Child a = conv("a");
  const nn::Child b = conv("b");
  const nn::Child c = conv("c");
  const nn::Child norm = net.child("norm", nn::BatchNorm2d(3));
  std::function<Tensor(const Tensor&)> rest;
  Names in_float;
  SUBCASE("bilinear upsampling") {
    rest = [&](const Tensor& x) {
      return c(interpolate(x, {11, 11}, {InterpolationMode::Linear}));
    };
    in_float = {"float resize"};
  }
  SUBCASE("a maximum over the channels as a gate") {
    rest = [&](const Tensor& x) { return c(x * sigmoid(max(x, 1, {.keepdim = true}))); };
    in_float = {"float max"};
  }
  SUBCASE("a softmax as a gate") {
    rest = [&](const Tensor& x) {
      const Tensor gate = softmax(x, 1);
      return mean(c(x) * gate, {2, 3});
    };
    in_float = {"float softmax"};
  }
  SUBCASE("a BatchNorm of its own before a table") {
    rest = [&](const Tensor& x) { return c(swish(norm(x))); };
  }
  SUBCASE("max pooling padded with infinities") {
    rest = [&](const Tensor& x) {
      return c(max_pool2d(pad(x, {0, 1, 0, 1}, {.value = -INFINITY}), 3));
    };
    in_float = {"float pad", "float max_pool2d"};
  }
  net.body = [&](const Tensors& x) {
    const Tensor left = a(x[0]);
    return Tensors{rest(left + b(x[0]))};
  };
  const auto model = thawed(net);
  quant::place_quanters(*model, quant::presets::lsq_plus(4, 4));
  CHECK(widths_of(*model).at("a_output") == 8);
  CHECK(widths_of(*model).at("b_output") == 8);
  train_a_little(*model);
  CHECK(kernel_names(check_exact(*model, kSample), true) == in_float);
}

TEST_CASE("a later rule for one reader of a Stub leaves the others their quanter") {
  const auto model = branching();
  quant::place_quanters(*model, quant::presets::lsq_plus(8, 6));
  train_a_little(*model);
  const auto bits = [&](const char* product) {
    const nn::Child quanter = model->input_quanter(product);
    return quanter ? quanter.as<quant::Quanter>().spec().format.bits : 32;
  };
  SUBCASE("skipped") {
    quant::prepare(*model, {.rules = {quant::skip(quant::by_name("shortcut"))}});
    CHECK(bits("shortcut") == 32);
  }
  SUBCASE("narrower") { quant::prepare(*model, {.rules = {width("shortcut", 2)}}); }
  SUBCASE("without the Stub") {
    quant::prepare(*model, {.rules = {quant::skip(quant::by_name("wider_input"))}});
    CHECK(bits("shortcut") == 6);
  }
  CHECK(bits("wider") == 6);
  check_exact(*model, kSample);
}

TEST_CASE("placing after calibration keeps the products' ranges") {
  const auto model = branching();
  quant::prepare(*model, quant::presets::calibrated_int8());
  quant::calibrate(*model, [&] { (*model)(samples(8, kSample)); });
  const auto step = [&] {
    return model->input_quanter("shortcut").as<quant::Quanter>().grid().scales.item();
  };
  const float calibrated = step();
  quant::place_quanters(*model, quant::presets::lsq_plus(8, 8));
  CHECK(step() == doctest::Approx(calibrated));
}
