#include "quant/fixtures.hpp"

using namespace stepgrad;
using namespace stepgrad::quant;
using namespace stepgrad::testing;

namespace {

struct Residual : nn::Layer {
  Tensor forward(const Tensor& x) override {
    const Tensor fork = stub(x);
    return add(fork, branch(fork));
  }
  nn::Child stub = child("stub", Stub());
  nn::Child branch = child("branch", nn::Linear(4, 4));
  nn::Child add = child("add", Add());
};

struct SeveralOutputs : nn::Layer {
  Tensors forward_many(const Tensors& x) override { return {x[0], -x[0], argmax(x[0])}; }
};

nn::Sequential tied_pair(const Tensor& weight) {
  return nn::Sequential(nn::Linear(weight), nn::Linear(weight));
}

}  // namespace

TEST_CASE("steps per channel lie on the output axis, and groups on the input axis") {
  const auto check = [](const std::function<nn::AnyLayer()>& make, const Shape& input,
                        int output_axis, int channels) {
    nn::Sequential model(make());
    const Tensor weight = model.parameters()[0];
    prepare(model, {abs_max({kInt4, per_channel()}), channel_wise_abs_max()});
    const Tensor y = model(randn(input));
    CHECK(y.size(1) == channels);
    const Grid grid = quanter_at(model, "0.weight_quanter").grid();
    CHECK(grid.granularity == per_channel(output_axis));
    CHECK(grid.scales.shape() == Shape{channels});
    CHECK(close(grid.scales * 127, per_step(abs(weight), grid.granularity,
                                            [](const auto& v) { return std::ranges::max(v); })));
    CHECK(quanter_at(model, "0.input_quanter").steps_shape() == Shape{input[1]});
    prepare(model, presets::weight_only(4, 2));
    CHECK(quanter_at(model, "0.weight_quanter").spec().granularity ==
          per_group(2, 1 - output_axis));
  };
  check([] { return nn::Linear(4, 6); }, {2, 4}, 0, 6);
  check([] { return nn::Conv1d(4, 6, 3); }, {2, 4, 5}, 0, 6);
  check([] { return nn::Conv2d(4, 6, 3); }, {2, 4, 5, 5}, 0, 6);
  check([] { return nn::Conv2d(4, 8, 3, {.groups = 4}); }, {2, 4, 5, 5}, 0, 8);
  check([] { return nn::ConvTranspose2d(4, 6, 3); }, {2, 4, 5, 5}, 1, 6);
  check([] { return nn::ConvTranspose2d(4, 1, 3); }, {2, 4, 5, 5}, 1, 1);
  check([] { return nn::ConvTranspose2d(4, 4, 3, {.groups = 4}); }, {2, 4, 5, 5}, 0, 4);
}

TEST_CASE("the functional layers quantize their results") {
  const Tensor a = randn({3, 3});
  const Tensor b = rand({3, 3}) + 1;
  const auto check = [&](ConvertibleQuantedLayer&& layer, const Tensor& exact) {
    INFO(layer.type_name());
    CHECK(identical(layer(a, b), exact));
    prepare(layer, {abs_max({kInt4})});
    const Tensor trained = layer(a, b);
    CHECK(close(trained, on_grid(exact, {kInt4, {}, max(abs(exact)) / 7})));
    convert(layer);
    CHECK(identical(layer(a, b), trained));
  };
  check(Add(), a + b);
  check(Subtract(), a - b);
  check(Multiply(), a * b);
  check(Divide(), a / b);
  check(Matmul(), matmul(a, b));
  check(Concat(), concat({a, b}, 1));
  check(Concat(0), concat({a, b}, 0));
  CHECK(Concat()(Tensors{a, b, a})[0].size(1) == 9);
  CHECK(fails([&] { Add()(a); }, {"2 inputs, not 1"}));
}

TEST_CASE("a Stub before a fork gives both branches the same values") {
  Residual model;
  const nn::Linear& branch = model.branch.as<nn::Linear>();
  const Tensor x = randn({5, 4});
  const Tensor fork = on_grid(x, {kInt4, {}, max(abs(x)) / 7});
  const Tensor total = fork + linear(fork, branch.weight, branch.bias);
  prepare(model, {.activation = abs_max({kInt4}), .rules = {skip(by_name("branch"))}});
  CHECK(close(model(x), on_grid(total, {kInt4, {}, max(abs(total)) / 7})));
}

TEST_CASE("a Stub has steps per channel on any axis") {
  Stub stub({.axis = 2, .channels = 5});
  prepare(stub, {abs_max({kInt4, per_channel()})});
  const Tensor x = randn({2, 3, 5, 4});
  CHECK(close(stub(x), on_grid(x, {kInt4, per_channel(2), max(abs(x), {0, 1, 3}) / 7})));
}

TEST_CASE("the output of any leaf can be quantized, converted and loaded") {
  const Config config{.rules = {{.layers = by_name("*"), .output = abs_max({kInt4})}}};
  nn::Sequential model = small_mlp();
  const Tensor x = randn({8, 6});
  Tensor expected = x;
  for (size_t i = 0; i < model.size(); ++i) {
    expected = model[i](expected);
    expected = on_grid(expected, {kInt4, {}, max(abs(expected)) / 7});
  }
  prepare(model, config);
  CHECK(close(model(x), expected));
  CHECK(model[1]->type_name() == "ReLU");
  convert(model);
  CHECK(close(model(x), expected));

  const Scratch folder;
  save(model, folder / "model");
  nn::Sequential loaded = small_mlp(1);
  prepare(loaded, config);
  load(loaded, folder / "model");
  CHECK(identical(loaded(x), model(x)));
}

TEST_CASE("an output's quanter runs once, however often the model is prepared") {
  const Rule rule{.layers = by_name("0"), .output = moving_average_observer()};
  nn::Sequential model = small_mlp();
  const Tensor x = randn({8, 6});
  const Tensor hidden = model[0](x);
  prepare(model, {.rules = {rule}});
  prepare(model, {.activation = min_max_observer(), .rules = {rule}});
  model(x);
  const auto& recorder = model.find("0.output_stub.quanter").as<Observer>();
  CHECK(recorder.batches() == 1);
  CHECK(close(recorder.range().max, max(abs(hidden))));
}

TEST_CASE("all float outputs of a layer are quantized") {
  SeveralOutputs layer;
  prepare(layer, {.rules = {{.layers = by_name(""), .output = abs_max({kInt4})}}});
  const Tensors outputs = layer(Tensors{tensor<float>({1.2F, 7})});
  CHECK(close(outputs[0], tensor<float>({1, 7})));
  CHECK(close(outputs[1], tensor<float>({-1, -7})));
  CHECK(outputs[2].item<int64_t>() == 1);
}

TEST_CASE("a shared quanter is one layer, through convert and load") {
  const Config config{shared(lsq_plus_act()), lsq_plus_weight()};
  nn::Sequential model = small_mlp();
  nn::Sequential loaded = small_mlp(1);
  for (nn::Layer* each : {&model, &loaded}) prepare(*each, config);
  CHECK(&model.find("0.input_quanter") == &model.find("2.input_quanter"));
  CHECK(&model.find("0.input_quanter") != &loaded.find("0.input_quanter"));
  optim::AdamW adamw(model.parameters(), {});
  const Tensor x = randn({8, 6});
  train_steps(model, adamw, x, 2);
  model.eval();
  const Tensor trained = model(x);
  convert(model);
  CHECK(&model.find("0.input_quanter") == &model.find("2.input_quanter"));
  const Scratch folder;
  save(model, folder / "model");
  load(loaded, folder / "model");
  CHECK(identical(loaded(x), trained));

  nn::Sequential uneven = small_mlp();
  CHECK(fails([&] { prepare(uneven, {.weight = shared(lsq_plus_weight())}); },
              {"2.weight_quanter", "[5]", "[3]"}));
}

TEST_CASE("a shared range covers all its places, not only the last") {
  for (const QuanterFactory& factory :
       {abs_max(), min_max_observer(), percentile_observer({}, {100})}) {
    nn::Sequential model(nn::Linear(full({1, 1}, 127)), nn::Linear(full({1, 1}, 1)));
    prepare(model, {.weight = shared(factory)});
    calibrate_on(model, ones({1, 1}));
    convert(model);
    CHECK(model(ones({1, 1})).item() == 127);
  }
}

TEST_CASE("a tied weight is quantized and stored once") {
  const Tensor weight = randn({4, 4});
  const Tensor x = randn({3, 4});
  nn::Sequential model = tied_pair(weight);
  prepare(model, presets::lsq_plus(4, 8));
  CHECK(&model.find("0.weight_quanter") == &model.find("1.weight_quanter"));
  calibrate_on(model, x);
  model.eval();
  const Tensor trained = model(x);
  convert(model);
  CHECK(weight.dtype() == DType::Int8);
  CHECK(identical(model(x), trained));

  const Scratch folder;
  save(model, folder / "model");
  CHECK(!load_safetensors(folder / "model").tensors.contains("1.weight"));
  nn::Sequential loaded = tied_pair(zeros({4, 4}));
  prepare(loaded, presets::lsq_plus(4, 8));
  load(loaded, folder / "model");
  CHECK(identical(loaded(x), trained));
}

TEST_CASE("a weight tied across layers with different output axes keeps one grid") {
  const Tensor weight = randn({3, 2, 2, 2});
  const Tensor x = randn({1, 2, 4, 4});
  nn::Sequential model{nn::Conv2d(weight), nn::ConvTranspose2d(weight)};
  prepare(model, {abs_max(), channel_wise_abs_max(kInt4)});
  const Tensor hidden = model[0](x);
  model(x);
  const Tensor expected =
      conv_transpose2d(on_grid(hidden, quanter_at(model, "1.input_quanter").grid()),
                       on_grid(weight, quanter_at(model, "0.weight_quanter").grid()));
  convert(model);
  CHECK(close(model(x), expected));
}

TEST_CASE("a weight that a float layer also reads stays in float") {
  const Tensor weight = randn({4, 4});
  const Tensor x = randn({3, 4});
  nn::Sequential model = tied_pair(weight);
  const Rule other{.layers = by_name("1"), .weight = abs_max()};
  CHECK(fails([&] { prepare(model, {{}, abs_max({kInt4}), {other}}); }, {"tied", "int4", "int8"}));
  prepare(model, {{}, abs_max({kInt4}), {skip(by_name("1"))}});
  const Tensor trained = model(x);
  convert(model);
  CHECK(weight.dtype() == DType::Float32);
  CHECK(identical(model(x), trained));
}

TEST_CASE("a layer that sits in two slots is replaced in both") {
  const auto layer = std::make_shared<nn::Linear>(4, 4);
  nn::Sequential model(layer, nn::ReLU(), layer);
  prepare(model, presets::lsq_plus(4, 4));
  CHECK(model[0]->type_name() == "QuantedLinear");
  CHECK(model[0].get() == model[2].get());
}
