#include "quant/fixtures.hpp"

using namespace stepgrad;
using namespace stepgrad::quant;
using namespace stepgrad::testing;

TEST_CASE("calibration touches only the quanters, and restores the modes") {
  nn::Sequential model(nn::Linear(6, 4), nn::BatchNorm1d(4), nn::Dropout(), nn::Linear(4, 2));
  const Tensor x = randn({16, 6});
  model.eval();
  const Tensor in_float = model(x);
  const Tensor hidden = model[1](model[0](x));
  model.train();
  prepare(model, presets::calibrated_int8());
  const StateDict norm = copy_of(model[1]->state_dict());
  calibrate(model, [&] { CHECK(identical(model(x), in_float)); });
  CHECK(identical(model[1]->state_dict(), norm));
  CHECK(model[2]->training());
  CHECK(close(model.find("3.input_quanter").as<Observer>().range().max, max(hidden)));
  convert(model);
  CHECK(close(model(x), in_float, 0.03, 0.5));
}

TEST_CASE("a failed calibration leaves the model as it was") {
  nn::Sequential model = small_mlp();
  CHECK(fails([&] { calibrate_on(model, ones({1, 6})); }, {"no quanters"}));
  prepare(model, {mse_observer(), lsq_plus_weight()});
  const Snapshot before(model);
  const auto run = [&] {
    model(ones({1, 6}));
    model(full({1, 6}, NAN));
  };
  CHECK(fails([&] { calibrate(model, run); }, {"0.input_quanter", "NaN"}));
  CHECK(before.unchanged());
}

TEST_CASE("frozen quanters and statistics stay put while the weights train") {
  for (const Config& config :
       {presets::lsq_plus(4, 4), Config{moving_average_abs_max(), abs_max()}}) {
    nn::Sequential model(nn::Linear(6, 4), nn::BatchNorm1d(4));
    prepare(model, config);
    optim::AdamW adamw(model.parameters(), {.lr = 0.01});
    const Tensor x = randn({8, 6});
    train_steps(model, adamw, x, 2);
    freeze_quanters(model);
    nn::freeze_batch_norm(model);
    const StateDict before = copy_of(model.state_dict());
    train_steps(model, adamw, x * 3, 2);
    for (const auto& entry : model.state_dict().tensors) {
      const std::string& name = entry.first;
      INFO(name);
      const bool trains = name.ends_with(".weight") || name.ends_with(".bias");
      CHECK(bool(identical(entry.second, before.at(name))) != trains);
    }
    Quanter& quanter = quanter_at(model, "0.input_quanter");
    CHECK(close(quanter(x), on_grid(x, quanter.grid())));
    const Tensor frozen_step = clone(quanter.grid().scales);
    freeze_quanters(model, false);
    train_steps(model, adamw, x * 3, 1);
    CHECK(!identical(quanter.grid().scales, frozen_step));
  }
}

TEST_CASE("quanters that are switched off do nothing, and convert drops them") {
  nn::Sequential model = small_mlp();
  const Tensor x = randn({8, 6});
  const Tensor in_float = model(x);
  prepare(model, presets::lsq_plus(2, 2));
  enable_quanters(model, false);
  CHECK(identical(model(x), in_float));
  CHECK(!quanter_at(model, "0.input_quanter").calibrated());

  quanter_at(model, "2.weight_quanter").enable();
  const Tensor partly = model(x);
  CHECK(!close(partly, in_float));
  convert(model);
  CHECK(identical(model(x), partly));
  CHECK(model.state_dict().at("0.weight").dtype() == DType::Float32);
  CHECK(model.state_dict().at("2.weight").dtype() == DType::Int8);

  const Scratch folder;
  save(model, folder / "model");
  nn::Sequential loaded = small_mlp(1);
  prepare(loaded, presets::lsq_plus(2, 2));
  load(loaded, folder / "model");
  CHECK(identical(loaded(x), partly));
}

TEST_CASE("the switches are saved with the model") {
  nn::Sequential model = small_mlp();
  nn::Sequential loaded = small_mlp();
  for (nn::Layer* each : {&model, &loaded}) prepare(*each, presets::lsq_plus(4, 4));
  quanter_at(model, "0.input_quanter").freeze();
  quanter_at(model, "2.input_quanter").enable(false);
  loaded.load_state_dict(model.state_dict());
  CHECK(quanter_at(loaded, "0.input_quanter").frozen());
  CHECK(!quanter_at(loaded, "2.input_quanter").enabled());
  CHECK(!quanter_at(loaded, "2.input_quanter").frozen());
}

TEST_CASE("a calibrated model seeds training with the grids that convert would have used") {
  const Spec activation{kUInt4, {}, Offset::ZeroPoint};
  const Spec weight{kInt4, per_channel()};
  for (const Config& training :
       {presets::lsq_plus(4, 4),
        Config{moving_average_abs_max(activation), quantizing(min_max_observer(weight))}}) {
    nn::Sequential model = small_mlp();
    nn::Sequential converted = small_mlp();
    const Tensor x = randn({32, 6});
    for (nn::Layer* each : {&model, &converted}) {
      prepare(*each, {mse_observer(activation), mse_observer(weight)});
      calibrate_on(*each, x);
    }
    convert(converted);
    prepare(model, training);
    model.eval();
    CHECK(identical(model(x), converted(x)));
  }
}

TEST_CASE("a seed is the measured range, and replaces the warm-up") {
  nn::Sequential model(Stub{});
  prepare(model, {min_max_observer()});
  calibrate_on(model, tensor<float>({0, 3}));
  prepare(model, {lsq_plus_act({.bits = 4})});
  model(tensor<float>({-50, 50}));
  CHECK(close(quanter_at(model, "0.quanter").grid().scales, scalar(0.2)));

  prepare(model, {lsq_plus_act({.bits = 2})});
  CHECK(close(quanter_at(model, "0.quanter").grid().scales, scalar(1)));
  prepare(model, {min_max_observer()});
  CHECK(!quanter_at(model, "0.quanter").calibrated());
}

TEST_CASE("a shared quanter is seeded by all its places") {
  nn::Sequential model(Stub{}, nn::Lambda([](const Tensor& x) { return x * -0.5; }), Stub{});
  prepare(model, {min_max_observer()});
  calibrate_on(model, tensor<float>({0, 10}));
  prepare(model, {shared(lsq_plus_act({.bits = 4}))});
  CHECK(close(quanter_at(model, "0.quanter").grid().scales, scalar(1)));
  CHECK(close(quanter_at(model, "0.quanter").grid().zero_points, scalar(5)));
}

TEST_CASE("a quanter of another granularity starts anew") {
  nn::Sequential model = small_mlp();
  prepare(model, {.weight = abs_max_observer()});
  calibrate_on(model, ones({1, 6}));
  prepare(model, {.weight = lsq_plus_weight()});
  CHECK(!quanter_at(model, "0.weight_quanter").calibrated());
}
