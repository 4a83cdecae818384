// The ranges that data alone sets: at the start, within one pass, and in calibration.
#include "quant/fixtures.hpp"

using namespace stepgrad;
using namespace stepgrad::quant;
using namespace stepgrad::testing;

namespace {

// A Linear of weight 1 that one pass calls on each input.
struct Reused : nn::Layer {
  nn::Child linear = child("linear", nn::Linear(ones({1, 1})));
  Tensors forward_many(const Tensors& inputs) override {
    Tensors outputs;
    for (const Tensor& x : inputs) outputs.push_back(linear(x));
    return outputs;
  }
};

Tensor step_of(nn::Layer& model, const std::string& path) {
  return clone(detach(quanter_at(model, path).grid().scales));
}

}  // namespace

TEST_CASE(
    "a sparse weight starts with its few values in range, unless the papers' start is asked") {
  const Tensor row = pad(ones({1, 4}), {0, 96});
  const auto output = [&](int bits, const LsqOptions& learning) {
    nn::Sequential model{nn::Linear(row)};
    prepare(model, {lsq_plus_act(), lsq_plus_weight({.bits = bits, .learning = learning})});
    return model(ones({1, 100}));
  };
  for (const int bits : {8, 4, 2}) CHECK(close(output(bits, {}), full({1, 1}, 4)));
  nn::Sequential denser{nn::Linear(pad(ones({1, 9}), {0, 91}))};
  prepare(denser, presets::lsq_plus(8, 8));
  CHECK(close(denser(ones({1, 100})), full({1, 1}, 9)));
  const double three_sigma = 0.04 + 3 * std::sqrt(0.04 * 0.96 * 100 / 99);
  CHECK(close(output(8, {.guarded = false}), full({1, 1}, 4 * three_sigma * 127 / 128)));
}

TEST_CASE("a quanter that one pass calls several times covers all that it saw") {
  const Tensor ten = full({1, 1}, 10);
  const Tensor one = ones({1, 1});
  for (const QuanterFactory& factory : {abs_max(), moving_average_abs_max(), lsq_plus_act()}) {
    for (const Tensors& inputs : {Tensors{ten, one}, Tensors{one, ten}, Tensors(30, one)}) {
      Reused model;
      prepare(model, {factory});
      Tensors all = inputs;
      if (inputs.size() == 30) all.back() = ten;
      for (int pass = 0; pass < 25; ++pass) model(all);
      model.eval();
      CHECK(close(model(ten), ten));
    }
  }
}

TEST_CASE("batches of zeros do not empty a range") {
  for (const QuanterFactory& factory : {abs_max(), moving_average_abs_max(), lsq({})}) {
    const auto quanter = factory({});
    (*quanter)(tensor<float>({127, -1}));
    for (int batch = 0; batch < 50; ++batch) (*quanter)(zeros({2}));
    CHECK(close(quanter->grid().scales, scalar(1)));
  }
}

TEST_CASE("LSQ+ calibrates to the data, whatever comes before it, and through a quiet batch") {
  const Tensor data = tensor<float>({0, 255});
  const auto step_after = [&](bool trained, const Tensors& batches) {
    nn::Sequential model(Stub{});
    prepare(model, {lsq_plus_act()});
    if (trained) model(data / 100);
    calibrate(model, [&] {
      for (const Tensor& batch : batches) model(batch);
    });
    return step_of(model, "0.quanter");
  };
  for (const bool trained : {false, true}) {
    for (const Tensor& opening : {zeros({2}), full({2}, 0.01), full({2}, 1e4), data / 1000}) {
      INFO("trained: ", trained, ", opening with ", to_string(opening));
      Tensors batches(30, opening);
      batches.push_back(data);
      CHECK(close(step_after(trained, batches), scalar(1)));
    }
  }
  CHECK(close(step_after(false, {data, data, data / 100}), scalar(0.901)));
}

TEST_CASE("calibrating on zeros alone is an error, and changes nothing") {
  for (const Config& config : {presets::calibrated_int8(), presets::lsq_plus(8, 8)}) {
    nn::Sequential model = small_mlp();
    prepare(model, config);
    const Snapshot before(model);
    CHECK(fails(
        [&] {
          calibrate_on(model, zeros({4, 6}));
        },
        {"calibrate", "all zeros", "samples"}));
    CHECK(fails([&] { calibrate(model, [&] { model[0](zeros({4, 6})); }); }, {"all zeros"}));
    CHECK(before.unchanged());
    calibrate(model, [&] {
      model(zeros({4, 6}));
      model(ones({4, 6}));
      model(zeros({4, 6}));
    });
    CHECK(close(step_of(model, "0.input_quanter"), scalar(1.0 / 255)));
  }
}

TEST_CASE("zeros are no error where they leave no range to the model's input") {
  nn::Sequential dead(nn::Linear(-ones({2, 2})), nn::ReLU(), nn::Linear(ones({1, 2}), ones({1})));
  prepare(dead, presets::calibrated_int8());
  calibrate_on(dead, ones({1, 2}));
  convert(dead);
  CHECK(close(dead(ones({1, 2})), ones({1, 1})));

  nn::Sequential weights_alone = small_mlp();
  prepare(weights_alone, presets::weight_only(8, 2));
  calibrate_on(weights_alone, zeros({1, 6}));
  CHECK(quanter_at(weights_alone, "0.weight_quanter").calibrated());

  nn::Sequential with_state(Add(), nn::Lambda([](const Tensor& x) { return relu(-x); }), Stub());
  prepare(with_state, presets::calibrated_int8());
  calibrate(with_state, [&] { with_state(Tensors{ones({1, 2}), zeros({1, 2})}); });
  CHECK(quanter_at(with_state, "2.quanter").calibrated());

  Reused two_inputs;
  prepare(two_inputs, presets::calibrated_int8());
  calibrate(two_inputs, [&] { two_inputs(Tensors{zeros({1, 1}), ones({1, 1})}); });
  CHECK(close(step_of(two_inputs, "linear.input_quanter"), scalar(1.0 / 255)));
}

TEST_CASE("LSQ+ that is calibrated again measures anew, unless it is frozen") {
  for (const int batches : {1, 25}) {
    nn::Sequential model(Stub{}, Stub{});
    prepare(model, {lsq_plus_act()});
    const auto calibrate_up_to = [&](float most) {
      calibrate(model, [&] {
        for (int i = 0; i < batches; ++i) model(tensor<float>({0, most}));
      });
    };
    calibrate_up_to(255);
    quanter_at(model, "1.quanter").freeze();
    for (const float most : {300.0F, 2.0F}) {
      calibrate_up_to(most);
      CHECK(close(step_of(model, "0.quanter"), scalar(most / 255)));
      CHECK(close(step_of(model, "1.quanter"), scalar(1)));
    }
  }
}

TEST_CASE("calibration keeps the seed of a quanter that it has calibrated before") {
  nn::Sequential model(Stub{});
  prepare(model, {lsq_plus_act()});
  const Tensor x = tensor<float>({0, 255});
  calibrate_on(model, x);
  quanter_at(model, "0.quanter").seed({scalar(0), scalar(510)});
  calibrate_on(model, x);
  CHECK(close(step_of(model, "0.quanter"), scalar(2)));
}

TEST_CASE("calibration keeps learned ranges that suit the data, and replaces the others") {
  nn::Sequential model = small_mlp();
  prepare(model, presets::lsq_plus(4, 4));
  const Tensor x = Generator(1).uniform({64, 6});
  optim::Adam adam(model.parameters(), {.lr = 1e-3});
  train_steps(model, adam, x, 30);
  const Tensor input_step = step_of(model, "0.input_quanter");
  const Tensor weight_steps = step_of(model, "0.weight_quanter");
  calibrate_on(model, x);
  CHECK(identical(step_of(model, "0.input_quanter"), input_step));
  calibrate_on(model, x * 50);
  CHECK(close(step_of(model, "0.input_quanter"), max(x) * 50 / 15));
  CHECK(identical(step_of(model, "0.weight_quanter"), weight_steps));
}
