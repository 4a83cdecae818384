#include "quant/fixtures.hpp"

using namespace stepgrad;
using namespace stepgrad::quant;
using namespace stepgrad::testing;

namespace {

// Steps that are powers of two.
struct PowerOfTwo : Quanter {
  explicit PowerOfTwo(const Site& site) : Quanter({kInt4}, site) {}
  Grid grid() const override { return {kInt4, {}, step}; }
  void observe(const Tensor& x) override {
    step.copy_from(scalar(std::exp2(std::ceil(std::log2(max(abs(x)).item() / 7)))));
  }
  Tensor step = buffer("step", ones({}));
};

// Twice the mean magnitude of the latest batch.
struct MeanObserver : Observer {
  explicit MeanObserver(const Site& site) : Observer({kInt4}, site) {}
  Range range() const override { return {-reach, reach}; }
  void observe(const Tensor& x) override { reach.copy_from(mean(abs(x)) * 2); }
  Tensor reach = buffer("reach", zeros({}));
};

// x times a matrix [in, out], then a layer of its own.
struct Projection : nn::Layer {
  Tensor forward(const Tensor& x) override { return tail(matmul(x, matrix)); }
  Tensor matrix = parameter("matrix", randn({6, 4}));
  nn::Child tail = child("tail", nn::Linear(4, 2));
};

struct QuantedProjection : ConvertibleQuantedLayer {
  explicit QuantedProjection(const Projection& layer)
      : matrix(parameter("matrix", layer.matrix)), tail(child("tail", layer.tail.get())) {}
  Tensor forward(const Tensor& x) override { return tail(matmul(input(x), quanter(matrix))); }
  Tensor matrix;
  nn::Child tail;
  nn::Child input = activation_quanter("input");
  nn::Child quanter = weight_quanter("quanter", matrix, {.output = 1, .input = 0});
};

// Takes over the tensors of the inner layer, and not the layer.
struct FlatProjection : ConvertibleQuantedLayer {
  explicit FlatProjection(const Projection& layer)
      : weight(parameter("weight", layer.tail.as<nn::Linear>().weight)) {}
  Tensor weight;
  nn::Child quanter = weight_quanter("quanter", weight);
};

struct OwnLinear : QuantedLinear {
  using QuantedLinear::QuantedLinear;
};

}  // namespace

TEST_CASE("a user's quanter and observer go through every pass") {
  const Config config{[](const Site& site) { return std::make_shared<MeanObserver>(site); },
                      [](const Site& site) { return std::make_shared<PowerOfTwo>(site); }};
  const Tensor x = tensor<float>({1.2F, -5.8F}, {1, 2});
  nn::Sequential model{nn::Linear(tensor<float>({3, 0.8F}, {1, 2}))};
  prepare(model, config);
  calibrate_on(model, x);
  CHECK(report(model, x).quanters[1].step == 0.5);
  convert(model);
  CHECK(model.state_dict().at("0.weight").to_vector<int8_t>() == std::vector<int8_t>{6, 2});
  CHECK(model(x).item() == 1 * 3 - 6 * 1);

  const Scratch folder;
  save(model, folder / "model");
  nn::Sequential loaded{nn::Linear(zeros({1, 2}))};
  prepare(loaded, config);
  load(loaded, folder / "model");
  CHECK(identical(loaded(x), model(x)));

  CHECK(close((*quantizing(config.activation)({}))(x), tensor<float>({1, -6}, {1, 2})));
}

TEST_CASE("a user's mapping makes a layer trainable and convertible, with the layers within it") {
  Config config = presets::lsq_plus(4, 8);
  config.mappings = {mapping<Projection, QuantedProjection>()};
  nn::Sequential model{Projection()};
  prepare(model, config);
  CHECK(quanter_at(model, "0.quanter").steps_shape() == Shape{4});
  REQUIRE(model.find("0.tail").type_name() == "QuantedLinear");
  optim::AdamW adamw(model.parameters(), {});
  const Tensor x = randn({8, 6});
  train_steps(model, adamw, x, 2);
  CHECK(model.state_dict().at("0.quanter.step").grad().defined());
  model.eval();
  const Tensor trained = model(x);
  convert(model);
  CHECK(model.state_dict().at("0.matrix").dtype() == DType::Int8);
  CHECK(model.state_dict().at("0.tail.weight").dtype() == DType::Int8);
  CHECK(identical(model(x), trained));
}

TEST_CASE("a mapping may absorb the layers within") {
  nn::Sequential model{Projection()};
  prepare(model, {.weight = lsq({}),
                  .rules = {{.layers = by_name("0.tail"), .weight = lsq({kInt4})}},
                  .mappings = {mapping<Projection, FlatProjection>()}});
  CHECK(quanter_at(model, "0.quanter").spec().format.bits == 8);
}

TEST_CASE("a user's mapping comes before the built-in one") {
  nn::Sequential model = small_mlp();
  prepare(model, {.weight = lsq({}), .mappings = {mapping<nn::Linear, OwnLinear>()}});
  CHECK(model[0]->type_name() == "OwnLinear");
}

TEST_CASE("a convertible layer is a float layer until it is prepared, even as the whole model") {
  Projection plain;
  QuantedProjection model(plain);
  const Tensor x = randn({3, 6});
  CHECK(identical(model(x), plain(x)));
  prepare(model, presets::weight_only(4, 4));
  CHECK(quanter_at(model, "quanter").steps_shape() == Shape{2, 4});
}

TEST_CASE("convert refuses a quanter that sits in no slot") {
  nn::Sequential model = small_mlp();
  model.add("loose", abs_max()({}));
  prepare(model, presets::lsq_plus(4, 4));
  model(randn({2, 6}));
  const Snapshot before(model);
  CHECK(fails([&] { convert(model); }, {"\"loose\"", "Stub"}));
  CHECK(before.unchanged());
}

TEST_CASE("the type registry knows the quanted layers") {
  CHECK((nn::layer_type("QuantedLinear") == typeid(QuantedLinear)));
  CHECK((nn::layer_type("Stub") == typeid(Stub)));
}
