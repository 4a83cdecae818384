// Inputs on which quantization commonly goes wrong, at the level of layers and models.
#include "quant/fixtures.hpp"

using namespace stepgrad;
using namespace stepgrad::quant;
using namespace stepgrad::testing;

namespace {

// Quanters whose grid is given.
QuanterFactory fixed(const Grid& grid) {
  struct Given : Quanter {
    Given(const Grid& grid, const Site& site) : Quanter({grid.format}, site), given(grid) {}
    Grid grid() const override { return given; }
    void observe(const Tensor& /*x*/) override {}
    Grid given;
  };
  return [grid](const Site& site) { return std::make_shared<Given>(grid, site); };
}

// Repeats the values, so that they pass through both the vector body and the tail of a kernel.
void check_codes(const Grid& grid, const std::vector<float>& values,
                 const std::vector<float>& codes) {
  const Tensor x = concat(Tensors(37, tensor(values)));
  const Tensor expected = concat(Tensors(37, tensor(codes)));
  CHECK(close(cast(LinearQuanter(grid)(x), DType::Float32), expected, 0));
  const Tensor levels = grid.zero_points.defined() ? expected - grid.zero_points : expected;
  Stub stub;
  prepare(stub, {fixed(grid)});
  CHECK(close(stub(x), levels * grid.scales, 0));
  convert(stub);
  CHECK(close(stub(x), levels * grid.scales, 0));
  const Tensor sample = unsqueeze(x, 0);
  CHECK(close(squeeze(freeze(stub, sample)(sample), 0), levels * grid.scales, 0));
}

void check_before_and_after_convert(nn::Layer& model, const Tensor& x, const Tensor& expected) {
  calibrate_on(model, x);
  model.eval();
  const Tensor trained = model(x);
  CHECK(close(trained, expected, 1e-6));
  convert(model);
  CHECK(identical(model(x), trained));
  CHECK(identical(freeze(model, x)(x), trained));
}

struct Branches : nn::Layer {
  Tensor forward(const Tensor& x) override { return used(x); }
  nn::Child used = child("used", nn::Linear(3, 2));
  nn::Child idle = child("idle", nn::Linear(3, 2));
};

}  // namespace

TEST_CASE("ties go to the even code") {
  check_codes({{}, {}, scalar(1)}, {0.5, 1.5, 2.5, -2.5}, {0, 2, 2, -2});
}

TEST_CASE("the zero point is added after rounding") {
  check_codes({kUInt8, {}, scalar(1), scalar(1)}, {0.5}, {1});
}

TEST_CASE("values are divided by the step, not multiplied by its inverse") {
  check_codes({{}, {}, scalar(0.1)}, {1.55F}, {15});
}

TEST_CASE("huge values saturate") {
  check_codes({{}, {}, scalar(1)}, {INFINITY, 1e30F, -INFINITY}, {127, 127, -128});
  check_codes({{Encoding::E4M3}, {}, scalar(1)}, {464, 465, -1000}, {448, 448, -448});
  check_codes({kUInt4, {}, scalar(1)}, {100}, {15});
}

TEST_CASE("sums of products do not saturate at 16 bits") {
  const Config config{fixed({kUInt8, {}, scalar(1)}), fixed({{}, {}, scalar(1)})};
  nn::Sequential dense{nn::Linear(full({1, 2}, 100))};
  prepare(dense, config);
  check_before_and_after_convert(dense, full({1, 2}, 200), full({1, 1}, 40000));
  nn::Sequential conv{nn::Conv2d(full({16, 2, 1, 1}, 100))};
  prepare(conv, config);
  check_before_and_after_convert(conv, full({1, 2, 3, 3}, 200), full({1, 16, 3, 3}, 40000));
}

TEST_CASE("a clipped value has no gradient, and gives the step that of the last code") {
  LsqQuanter quanter({kInt4}, {});
  quanter.seed({scalar(-8), scalar(7)});
  const Tensor x = tensor<float>({10}).set_requires_grad();
  backward(sum(quanter(x)));
  CHECK(x.grad().item() == 0);
  CHECK(close(quanter.step.grad(), scalar(7 / std::sqrt(7.0))));
}

TEST_CASE("a small step survives a large update, and can grow again") {
  LsqQuanter quanter({kInt4}, {});
  quanter.step.copy_from(scalar(0.01));
  optim::SGD sgd(quanter.parameters(), {.lr = 0.1});
  quanter.step.set_grad(scalar(1));
  sgd.step();
  CHECK(close(quanter.step, scalar(0.01 / std::exp(1.0))));
  quanter.step.set_grad(scalar(1e9));
  sgd.step();
  const float least = quanter.step.item();
  CHECK(least > 0);
  quanter.step.set_grad(scalar(-1));
  sgd.step();
  CHECK(quanter.step.item() > 2 * least);
}

TEST_CASE("a row of zeros and a constant batch give finite steps and keep the bias") {
  const std::vector<std::function<QuanterFactory(const Spec&)>> methods = {
      [](const Spec& spec) { return lsq(spec); },
      abs_max,
      min_max_observer,
      [](const Spec& spec) { return moving_average_abs_max(spec); },
      [](const Spec& spec) { return percentile_observer(spec); },
      [](const Spec& spec) { return mse_observer(spec); }};
  for (size_t method = 0; method < methods.size(); ++method) {
    for (const Offset offset : {Offset::None, Offset::ZeroPoint, Offset::Real}) {
      for (const float constant : {0.0F, 2.0F, -2.0F}) {
        INFO("method ", method, " offset ", offset, " constant ", constant);
        nn::Sequential model{
            nn::Linear(tensor<float>({0, 0, 1, -0.5}, {2, 2}), tensor<float>({3, 1}))};
        prepare(model, {methods[method]({{}, {}, offset}), methods[method]({{}, per_channel()})});
        const Tensor x = full({4, 2}, constant);
        backward(sum(model(x)));
        for (const Tensor& parameter : model.parameters())
          CHECK(std::isfinite(sum(parameter.grad()).item()));
        convert(model);
        const std::vector<float> y = model(x).to_vector();
        CHECK(y[0] == 3);
        CHECK(std::abs(y[1] - (1 + constant / 2)) < 0.05);
      }
    }
  }
}

TEST_CASE("BatchNorm with a gamma of 0, 100 or -0.01 does not change the weights' codes") {
  const Tensor weight = tensor<float>({-8, 7, -8, 1, -8, 3}, {3, 2, 1, 1});
  const Tensor gamma = tensor<float>({0, 100, -0.01F});
  const Tensor x = floor(rand({2, 2, 3, 3}) * 16);
  nn::Sequential model(nn::Conv2d(weight), nn::BatchNorm2d(3));
  model.state_dict().at("1.weight").copy_from(gamma);
  model.state_dict().at("1.bias").copy_from(full({3}, 0.25));
  const Tensor expected =
      conv2d(x, weight) * reshape(gamma, {3, 1, 1}) / std::sqrt(1 + 1e-5) + 0.25;
  prepare(model, {fixed({kUInt4, {}, scalar(1)}), fixed({kInt4, {}, scalar(1)})});
  check_before_and_after_convert(model, x, expected);
  CHECK(close(slice(model(x), 1, 2), slice(expected, 1, 2)));
  CHECK(weight.to_vector<int8_t>() == std::vector<int8_t>{-8, 7, -8, 1, -8, 3});
}

TEST_CASE("padding holds the zero point, not code 0") {
  nn::Sequential model{nn::Conv2d(ones({1, 1, 3, 3}), {}, {.padding = 1})};
  prepare(model, {fixed({kUInt8, {}, scalar(1), scalar(128)}), fixed({{}, {}, scalar(1)})});
  check_before_and_after_convert(model, ones({1, 1, 3, 3}),
                                 tensor<float>({4, 6, 4, 6, 9, 6, 4, 6, 4}, {1, 1, 3, 3}));
}

TEST_CASE("784 values in groups of 128 have 7 scales, the last from 16 values") {
  nn::Sequential model{nn::Linear(reshape(784 - arange(784), {1, 784}))};
  prepare(model, presets::weight_only(4, 128));
  calibrate_on(model, ones({1, 784}));
  convert(model);
  CHECK(close(model.state_dict().at("0.weight_quanter.scales") * 7,
              tensor<float>({784, 656, 528, 400, 272, 144, 16}, {1, 7})));
}

TEST_CASE("evaluation on values far out of range changes no state") {
  for (const Config& config :
       {presets::lsq_plus(4, 4), presets::calibrated_int8(),
        Config{moving_average_abs_max(), abs_max()}, Config{abs_max(), mse_observer()}}) {
    nn::Sequential model = small_mlp();
    prepare(model, config);
    calibrate_on(model, rand({8, 6}));
    model.eval();
    const Snapshot before(model);
    model(full({8, 6}, 1000));
    CHECK(before.unchanged());
  }
}

TEST_CASE("a model saved during the warm-up gives the same outputs and the same next step") {
  const Scratch folder;
  nn::Sequential model = small_mlp();
  nn::Sequential loaded = small_mlp(1);
  for (nn::Layer* each : {&model, &loaded}) prepare(*each, presets::lsq_plus(4, 4));
  optim::AdamW adamw(model.parameters(), {});
  optim::AdamW loaded_adamw(loaded.parameters(), {});
  train_steps(model, adamw, randn({8, 6}), 5);
  Checkpoint({{"model", model}, {"optimizer", adamw}}).save(folder / "state");
  Checkpoint({{"model", loaded}, {"optimizer", loaded_adamw}}).load(folder / "state");
  const Tensor x = randn({8, 6}) * 2;
  CHECK(identical(loaded(x), model(x)));
  train_steps(model, adamw, x, 1);
  train_steps(loaded, loaded_adamw, x, 1);
  CHECK(identical(loaded.state_dict(), model.state_dict()));
}

TEST_CASE("a branch that never ran stops convert, by name") {
  Branches model;
  prepare(model, presets::lsq_plus(4, 4));
  model(randn({2, 3}));
  const Snapshot before(model);
  CHECK(fails([&] { convert(model); }, {"idle.input_quanter", "seen no data"}));
  CHECK(before.unchanged());
}

TEST_CASE("a converted model holds integers and no quanter") {
  nn::Sequential model = small_mlp();
  prepare(model, presets::lsq_plus(4, 4));
  model(randn({2, 6}));
  convert(model);
  CHECK(model[0].as<QuantedLinear>().weight.dtype() == DType::Int8);
  CHECK(model.find("0.weight_quanter").type_name() == "LinearDequanter");
  CHECK(model.find("0.input_quanter").type_name() == "LinearQuanterDequanter");
  for (const auto& entry : model.named_layers())
    CHECK(dynamic_cast<Quanter*>(entry.second) == nullptr);
}
