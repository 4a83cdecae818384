// What a Model shows of itself and carries along.
#include <cmath>

#include "quant/nets/nets.hpp"

using namespace stepgrad;
using namespace stepgrad::testing;

TEST_CASE("the view gives the nodes in order, with producers and consumers") {
  const quant::Model model = reloaded(frozen_convnet());
  std::vector<std::string> ops;
  for (const quant::NodeInfo& node : model.nodes()) {
    ops.push_back(node.op);
    CHECK(model.producer(node.output) == &node);
  }
  REQUIRE(ops.size() == 10);
  const quant::NodeInfo& conv = model.nodes()[2];
  CHECK(conv.op == "conv2d");
  CHECK(conv.layer == "conv");
  CHECK(conv.inputs[2] == "conv.bias");
  CHECK(std::get<Shape>(conv.attributes.at("pad_before")) == Shape{1, 1});
  CHECK(model.value(conv.output).shape == Shape{-1, 8, 6, 6});
  CHECK(model.consumers(conv.output) == std::vector{&model.nodes()[3]});
  CHECK(model.producer(conv.inputs[0])->op == "fake_quantize");
  CHECK(model.producer(conv.inputs[1])->op == "dequantize");
  CHECK(model.producer("input") == nullptr);
  CHECK(model.producer("conv.weight") == nullptr);
  CHECK(model.consumers(model.outputs()[0].name).empty());
  CHECK(model.outputs()[0].shape == Shape{-1, 5});
  CHECK(fails([&] { model.producer("nothing"); }, {"\"nothing\""}));
}

TEST_CASE("a node that reads a value twice is one consumer") {
  nn::Lambda square([](const Tensor& x) { return x * x; });
  CHECK(quant::freeze(square, zeros({1, 2})).consumers("input").size() == 1);
}

TEST_CASE("the view gives copies of the converted layers' codes and grids") {
  nn::Sequential net = small_convnet();
  train(net, quant::presets::lsq_plus(3, 4), {2, 6, 6});
  SUBCASE("from codes") { quant::convert(net); }
  SUBCASE("from float weights") { quant::convert(net, {.remain_weight = true}); }
  const StateDict state = net.state_dict();
  const quant::Model model = reloaded(quant::freeze(net, samples(1, {2, 6, 6})));

  const quant::QuantizedTensor weight = model.quantized("fc.weight");
  const Tensor& stored = state.at("fc.weight");
  CHECK(weight.grid.format == Format{Encoding::Signed, 3});
  CHECK(weight.grid.granularity == per_channel(0));
  CHECK(identical(weight.codes,
                  stored.dtype() == DType::Int8 ? stored : quantize(stored, weight.grid)));

  const quant::QuantizedTensor activation = model.quantized(model.consumers("input")[0]->output);
  CHECK_FALSE(activation.codes.defined());
  CHECK(identical(activation.grid.scales, state.at("conv.input_quanter.scales")));
  CHECK(identical(activation.grid.zero_points, state.at("conv.input_quanter.zero_points")));

  weight.grid.scales.write<float>()[0] = 9;
  model.tensor("norm.weight").write<float>()[0] = 9;
  CHECK(identical(model.quantized("fc.weight").grid.scales, state.at("fc.weight_quanter.scales")));
  for (const auto& [name, values] : state.tensors) CHECK(identical(model.tensor(name), values));

  CHECK(fails([&] { model.quantized("fc.bias"); }, {"fc.bias", "not quantized"}));
  CHECK(fails([&] { model.quantized("input"); }, {"not quantized"}));
  CHECK(fails([&] { model.tensor("input"); }, {"no stored tensor"}));
}

TEST_CASE("users' metadata comes back as it was, whatever it says") {
  quant::Model model = frozen_convnet();
  model.metadata = {{"classes", "[\"zéro\", \"一\"]\n\t\\"},
                    {"", "no name"},
                    {"empty", ""},
                    {"stepgrad_graph", "}{"},
                    {"stepgrad_model", "9"},
                    {"a.b\"", std::string("x\0y", 3)},
                    {"stepgrad_user.classes", "</script>{}"}};
  quant::Model loaded = reloaded(model);
  CHECK(loaded.metadata == model.metadata);
  loaded.metadata.clear();
  CHECK(reloaded(loaded).metadata.empty());
  model.metadata["bytes"] = "\xff";
  CHECK(fails([&] { reloaded(model); }, {"UTF-8"}));
}

TEST_CASE("quant::load reads a file with a graph into the layers") {
  const auto make = [] {
    nn::Sequential net = small_convnet();
    net.add("constant", nn::Lambda([](const Tensor& x) { return x * 2; }));
    return net;
  };
  const Scratch folder;
  const Tensor x = samples(5, {2, 6, 6});
  nn::Sequential net = make();
  train(net, quant::presets::lsq_plus(3, 4), {2, 6, 6});
  quant::convert(net);
  quant::Model model = quant::freeze(net, x);
  model.metadata["classes"] = "five";
  model.save(folder / "model");

  nn::Sequential other = make();
  quant::prepare(other, quant::presets::lsq_plus(3, 4));
  quant::load(other, folder / "model");
  CHECK(identical(other.state_dict(), net.state_dict()));
  CHECK(identical(other(x), model(x)));

  quant::save(net, folder / "tensors");
  CHECK(fails([&] { quant::Model::load(folder / "tensors"); }, {"no graph", "quant::load"}));
}

TEST_CASE("a model that needs two samples still lists its kernels, for one") {
  nn::Sequential net(nn::Linear(4, 3), nn::BatchNorm1d(3, {.track_running_stats = false}));
  const quant::Model model = reloaded(quant::freeze(net, samples(2, {4})));
  CHECK(kernel_names(model) == std::vector<std::string>{"float linear", "float batch_norm"});
  CHECK(model.kernels()[0].multiply_accumulates == 12);
  CHECK(model.peak_activation_bytes() > 0);
}

TEST_CASE("a model whose training has diverged is neither frozen nor saved") {
  const Scratch folder;
  for (const char* name : {"fc.bias", "norm.weight", "norm.running_var"}) {
    nn::Sequential net = small_convnet();
    train(net, quant::presets::lsq_plus(4, 4), {2, 6, 6});
    quant::convert(net);
    net.state_dict().at(name).write<float>()[1] = NAN;
    CHECK(fails([&] { quant::freeze(net, samples(1, {2, 6, 6})); }, {name, "learning rate"}));
    CHECK(fails([&] { quant::save(net, folder / "model"); }, {name, "NaN"}));
  }
  CHECK(!exists(folder / "model"));
}
