#include <thread>

#include "quant/fit/fit_cases.hpp"

using namespace stepgrad;
using namespace stepgrad::testing;
using namespace stepgrad::quant;

namespace {

// The errors of a model against its float form on new samples, as converted before and after
// fitting, and what is left on the samples that it was fitted on.
struct Trial {
  Trial(const std::function<nn::AnyLayer()>& make, const Config& config, const Tensor& x,
        const Tensor& unseen) {
    for (const bool fits : {false, true}) {
      manual_seed(1);
      nn::Sequential net(make());
      const Tensor wanted = outputs_of(net, unseen);
      const Tensor known = outputs_of(net, x);
      prepare(net, config);
      calibrate_on(net, x);
      if (fits) shares = fit_weights(net, feeding(net, x));
      convert(net);
      (fits ? fitted : nearest) = mean_square(net(unseen) - wanted);
      left = net(x) - known;
    }
  }
  Trial(const std::function<nn::AnyLayer()>& make, const Config& config, const Shape& shape)
      : Trial(make, config, correlated(shape), correlated(shape)) {}

  // The largest mean error of a channel, beside the errors' own size.
  double bias_along(int axis) const {
    const Tensor by_channel = flatten(transpose(left, 0, axis), 1);
    return max(abs(mean(by_channel, 1))).item() / std::sqrt(mean_square(left));
  }

  double nearest = 0;
  double fitted = 0;
  Tensor left;
  std::vector<FittedLayer> shares;
};

// A layer of a user's, which names its weight's quanter and reads the weight as it likes.
struct OwnProduct : ConvertibleQuantedLayer {
  explicit OwnProduct(std::function<Tensor(const Tensor&, const Tensor&)> how)
      : operation(std::move(how)) {}
  Tensor forward(const Tensor& x) override { return operation(x, quanter(weight)); }

  Tensor weight = parameter("weight", randn({16, 16}));
  nn::Child quanter = weight_quanter("quanter", weight);
  std::function<Tensor(const Tensor&, const Tensor&)> operation;
};

struct Tied : nn::Layer {
  Tensor forward(const Tensor& x) override { return b(a(relu(a(x)))); }

  nn::Child a = child("a", nn::Linear(16, 16));
  nn::Child b = child("b", nn::Linear(a.as<nn::Linear>().weight, randn({16})));
};

// Which layer runs, and in which order, depends on the batch.
struct Branching : nn::Layer {
  Tensor forward(const Tensor& x) override { return x.read<float>()[0] > 1 ? a(b(x)) : b(a(x)); }

  nn::Child a = child("a", nn::Linear(16, 16));
  nn::Child b = child("b", nn::Linear(16, 16));
};

}  // namespace

TEST_CASE("fit_weights: two equal inputs share their weights' rounding errors") {
  nn::Sequential net(nn::Linear(tensor({0.4F, 0.4F}, {1, 2})));
  prepare(net, {.weight = lsq({kInt4})});
  Quanter& quanter = quanter_at(net, "0.weight_quanter");
  quanter.seed({scalar(-8), scalar(7)});
  quanter.freeze();
  fit_weights(net, feeding(net, randn({256, 1}) * ones({1, 2})));
  // The sum should be 0.8. Nearest rounding makes it 0.
  CHECK(sum(net.named_parameters()[0].second).item() == 1);
  CHECK(quanter.grid().scales.item() == 1);
}

TEST_CASE("fit_weights: a layer makes up for the error of the one before") {
  nn::Sequential net(nn::Linear(tensor({1.25F}, {1, 1})), nn::Linear(tensor({2.0F}, {1, 1})));
  prepare(net, {.weight = lsq({kInt4})});
  for (const char* path : {"0.weight_quanter", "1.weight_quanter"})
    quanter_at(net, path).seed({scalar(-8), scalar(7)});
  quanter_at(net, "0.weight_quanter").freeze();
  fit_weights(net, feeding(net, randn({1024, 1})));
  // The first weight can only be 1, so the second should be 2.5.
  CHECK(outputs_of(net, ones({1, 1})).item() == doctest::Approx(2.5).epsilon(0.01));
}

TEST_CASE("fit_weights: a later calibration leaves the weights on their fitted grid") {
  manual_seed(0);
  nn::Sequential net(nn::Linear(16, 8));
  const Tensor x = correlated({256, 16});
  prepare(net, {.weight = lsq_plus_weight({.bits = 4})});
  const auto steps = [&] { return clone(quanter_at(net, "0.weight_quanter").grid().scales); };
  calibrate_on(net, x);
  const Tensor calibrated = steps();
  fit_weights(net, feeding(net, x));
  const Tensor fitted = steps();
  const Tensor results = outputs_of(net, x);
  REQUIRE(!close(fitted, calibrated));
  calibrate_on(net, x);
  CHECK(identical(steps(), fitted));
  CHECK(identical(outputs_of(net, x), results));
}

TEST_CASE("fit_weights: a loss of gain is made up for in full, with fewer samples than inputs") {
  manual_seed(0);
  const Tensor identity = where(unsqueeze(arange(200), 1) == arange(200), 1.25, 0.0);
  nn::Sequential net(nn::Linear(identity), nn::Linear(200, 10));
  const Tensor unseen = randn({256, 200});
  const Tensor wanted = outputs_of(net, unseen);
  prepare(net, {.weight = lsq({{Encoding::Signed, 8}})});
  for (const char* path : {"0.weight_quanter", "1.weight_quanter"})
    quanter_at(net, path).seed({scalar(-128), scalar(127)});
  quanter_at(net, "0.weight_quanter").freeze();
  fit_weights(net, feeding(net, randn({32, 200})));
  // The first layer gives 1 / 1.25 of its results. Least squares would mend 32 of 200 directions.
  CHECK(mean_square(outputs_of(net, unseen) - wanted) < 1e-3 * mean_square(wanted));
}

TEST_CASE("fit_weights: every kind of product gets a far smaller error, with a mean of 0") {
  struct Case {
    const char* name;
    std::function<nn::AnyLayer()> make;
    Shape input;
    int channel_axis = 1;
  };
  const Case cases[] = {
      {"linear", [] { return nn::Linear(24, 70); }, {256, 24}},
      {"linear on a sequence", [] { return nn::Linear(24, 5); }, {64, 3, 24}, 2},
      {"1-D", [] { return nn::Conv1d(4, 6, 5, {.stride = 2, .padding = 1}); }, {64, 4, 11}},
      {"2-D", [] { return nn::Conv2d(5, 6, 3, {.padding = 1}); }, {64, 5, 6, 7}},
      {"strided and dilated",
       [] {
         return nn::Conv2d(4, 6, {2, 3}, {.stride = {2, 1}, .dilation = {1, 2}});
       },
       {64, 4, 7, 8}},
      {"reflected",
       [] { return nn::Conv2d(4, 6, 3, {.padding = 2, .padding_mode = PaddingMode::Reflect}); },
       {64, 4, 5, 5}},
      {"grouped",
       [] {
         return nn::Conv2d(6, 4, 3, {.padding = {1, 0}, .groups = 2});
       },
       {64, 6, 6, 6}},
      {"depthwise", [] { return nn::Conv2d(8, 16, 3, {.groups = 8}); }, {64, 8, 6, 6}},
      {"transposed",
       [] {
         return nn::ConvTranspose2d(8, 6, 3, {.stride = 2, .padding = 1, .output_padding = 1});
       },
       {64, 8, 4, 5}},
      {"transposed and grouped",
       [] {
         return nn::ConvTranspose2d(8, 6, {3, 2}, {.groups = 2, .dilation = 2});
       },
       {64, 8, 5, 5}},
      {"transposed and depthwise",
       [] { return nn::ConvTranspose2d(8, 8, 3, {.groups = 8}); },
       {64, 8, 7, 7}},
  };
  for (const Case& each : cases) {
    INFO(std::string(each.name));
    manual_seed(0);
    const Trial trial(each.make, with_weight_bits(3), each.input);
    CHECK(trial.fitted < 0.3 * trial.nearest);
    CHECK(trial.bias_along(each.channel_axis) < 1e-3);
    REQUIRE(trial.shares.size() == 1);
    CHECK(trial.shares[0].layer == "0");
    CHECK(trial.shares[0].error_ratio ==
          doctest::Approx(trial.fitted / trial.nearest).epsilon(0.05));
  }
}

TEST_CASE("fit_weights: every kind of grid and quanter") {
  const Format int3{Encoding::Signed, 3};
  const Format uint3{Encoding::Unsigned, 3};
  const std::pair<const char*, QuanterFactory> kinds[] = {
      {"per tensor", lsq({int3})},
      {"per input channel", lsq({int3, per_channel(1)})},
      {"per group", min_max_observer({int3, per_group(7)})},
      {"narrow", abs_max_observer({{Encoding::Narrow, 3}, per_channel()})},
      {"zero point", mse_observer({uint3, per_channel(), Offset::ZeroPoint})},
      {"real offset", lsq({uint3, per_channel(), Offset::Real})},
      {"percentile", percentile_observer({int3, per_channel()})},
      {"moving average", moving_average_abs_max({int3})},
      {"shared", shared(lsq({int3}))},
      {"e4m3", abs_max_observer({{Encoding::E4M3}, per_channel()})},
      {"e5m2", abs_max_observer({{Encoding::E5M2}})}};
  for (const auto& kind : kinds) {
    INFO(std::string(kind.first));
    manual_seed(0);
    const Trial trial([] { return nn::Linear(24, 12); }, {.weight = kind.second}, Shape{256, 24});
    CHECK(trial.fitted < 0.25 * trial.nearest);
    CHECK(trial.bias_along(1) < 1e-3);
  }
}

TEST_CASE("fit_weights: a BatchNorm takes up the mean error of a product without a bias") {
  manual_seed(0);
  const auto with_norm = [](nn::AnyLayer product, auto norm) {
    norm.weight.copy_from(tensor({2.0F, -1.0F, 0.5F, 0.0F}));
    return nn::Sequential(std::move(product), std::move(norm));
  };
  const Trial image(
      [&] { return with_norm(nn::Conv2d(5, 4, 3, {.bias = false}), nn::BatchNorm2d(4)); },
      with_weight_bits(3), Shape{64, 5, 6, 6});
  const Trial row(
      [&] { return with_norm(nn::Conv1d(5, 4, 3, {.bias = false}), nn::BatchNorm1d(4)); },
      with_weight_bits(3), Shape{64, 5, 9});
  for (const Trial& trial : {image, row}) {
    CHECK(trial.fitted < 0.3 * trial.nearest);
    CHECK(trial.bias_along(1) < 1e-3);
  }
  const Trial bare([] { return nn::Linear(24, 12, {.bias = false}); }, with_weight_bits(3),
                   Shape{256, 24});
  CHECK(bare.fitted < 0.25 * bare.nearest);
}

TEST_CASE("fit_weights: a tied weight is fitted to all its calls, and each keeps its own bias") {
  manual_seed(0);
  const Trial trial([] { return Tied(); }, with_weight_bits(3), Shape{512, 16});
  CHECK(trial.fitted < 0.5 * trial.nearest);
  REQUIRE(trial.shares.size() == 2);
  CHECK(trial.shares[0].layer == "0.a");
  CHECK(trial.shares[1].layer == "0.b");
}

TEST_CASE("fit_weights: a bias that two products share stays as it is") {
  manual_seed(0);
  const Tensor bias = randn({8});
  nn::Sequential net(nn::Linear(randn({8, 8}), bias), nn::Linear(randn({8, 8}), bias));
  const Tensor before = clone(detach(bias));
  const Tensor x = correlated({64, 8});
  prepare(net, with_weight_bits(3));
  calibrate_on(net, x);
  CHECK(fit_weights(net, feeding(net, x)).size() == 2);
  CHECK(identical(bias, before));
}

TEST_CASE("fit_weights: a user's layer is fitted if only products read its weight") {
  manual_seed(0);
  const Trial plain(
      [] { return OwnProduct([](const Tensor& x, const Tensor& w) { return linear(x, w); }); },
      with_weight_bits(3), Shape{256, 16});
  CHECK(plain.fitted < 0.3 * plain.nearest);
  const Trial also_added(
      [] {
        return OwnProduct(
            [](const Tensor& x, const Tensor& w) { return linear(x, w) + sum(w, 0); });
      },
      with_weight_bits(3), Shape{256, 16});
  CHECK(also_added.shares.empty());
  CHECK(also_added.fitted == also_added.nearest);
}

TEST_CASE("fit_weights: batches may take different ways, and share one buffer") {
  manual_seed(0);
  const Tensor x = correlated({512, 16});
  const Trial trial([] { return Branching(); }, with_weight_bits(3), x, correlated({256, 16}));
  CHECK(trial.fitted < 0.5 * trial.nearest);

  std::vector<StateDict> states;
  for (const bool reuses : {false, true}) {
    nn::Sequential net = small_mlp();
    const Tensor samples = slice(x, 1, 0, 6);
    prepare(net, with_weight_bits(3));
    calibrate_on(net, samples);
    const Tensor buffer = zeros({32, 6});
    fit_weights(
        net, !reuses ? feeding(net, samples) : [&] {
          for (int64_t first = 0; first < samples.size(0); first += 32) {
            buffer.copy_from(slice(samples, 0, first, first + 32));
            net(buffer);
          }
        });
    states.push_back(net.state_dict());
  }
  CHECK(identical(states[0], states[1]));
}

TEST_CASE("fit_weights: dead channels, few samples and constant data do no harm") {
  manual_seed(0);
  const auto make = [] {
    nn::Linear first(40, 30);
    first.bias.copy_from(where(arange(30) < 10, -100, detach(first.bias)));
    first.weight.copy_from(detach(first.weight) *
                           unsqueeze(cast(arange(30) != 20, DType::Float32), 1));
    return nn::Sequential(std::move(first), nn::ReLU(), nn::Linear(30, 8));
  };
  const Config weights_only{.weight = with_weight_bits(4).weight};
  const Tensor unseen = correlated({256, 40});
  const Trial few(make, weights_only, correlated({8, 40}), unseen);
  CHECK(few.fitted < few.nearest);
  for (const Tensor& x : {correlated({1, 40}), full({64, 40}, 0.7),
                          zeros({64, 40}) + unsqueeze(arange(40) / 40, 0)}) {
    const Trial constant(make, weights_only, x, unseen);
    CHECK(constant.fitted < 1.5 * constant.nearest);
    CHECK(mean_square(constant.left) < 1e-10);
  }
}

TEST_CASE("fit_weights: the fitted model converts exactly, keeps its modes, and trains on") {
  nn::Sequential net = small_mlp();
  const Tensor x = correlated({64, 6});
  prepare(net, presets::lsq_plus(3, 8));
  calibrate_on(net, x);
  fit_weights(net, feeding(net, x));
  CHECK(std::ranges::all_of(net.named_layers(),
                            [](const auto& entry) { return entry.second->training(); }));
  const Tensor weight = net[0].as<QuantedLinear>().weight;
  CHECK(close(detach(weight), on_grid(weight, quanter_at(net, "0.weight_quanter").grid())));

  // No warm-up replaces the fitted steps.
  const Tensor steps = clone(detach(quanter_at(net, "0.weight_quanter").grid().scales));
  optim::AdamW adamw(net.parameters(), {.lr = 1e-5});
  train_steps(net, adamw, x, 2);
  CHECK(close(detach(quanter_at(net, "0.weight_quanter").grid().scales), steps, 0.01));
  const Tensor trained = outputs_of(net, x);
  convert(net);
  CHECK(identical(freeze(net, x)(x), trained));
}

TEST_CASE("fit_weights and fit_ranges: a failure names its cause and changes nothing") {
  using Pass = std::function<void(nn::Layer&, const std::function<void()>&)>;
  for (const Pass& pass : {Pass(fit_weights), Pass(fit_ranges)}) {
    nn::Sequential net = small_mlp();
    const Tensor x = correlated({64, 6});
    CHECK(fails([&] { pass(net, feeding(net, x)); }, {"has no quanters"}));
    prepare(net, presets::lsq_plus(3, 3));
    CHECK(fails([&] { pass(net, feeding(net, x)); },
                {"0.input_quanter", "calibrate the model first"}));
    calibrate_on(net, x);
    const Snapshot before(net);
    CHECK(fails([&] { pass(net, [] {}); }, {"no samples"}));
    CHECK(fails([&] { pass(net, [&] { std::thread(feeding(net, x)).join(); }); }, {"this thread"}));
    CHECK(fails([&] { pass(net, [&] { net(x), net(ones({2, 7})); }); }, {"7 features"}));
    CHECK(fails([&] { pass(net, feeding(net, x * NAN)); }, {"NaN"}));
    CHECK(before.unchanged());
    convert(net);
    CHECK(fails([&] { pass(net, feeding(net, x)); }, {"not yet converted"}));
  }
}

TEST_CASE("fit_weights: a failure in a later layer takes back the earlier layers' fit") {
  nn::Sequential net = small_mlp();
  const Tensor x = correlated({64, 6});
  prepare(net, {.weight = lsq_plus_weight({.bits = 3})});
  calibrate_on(net, x);
  net[2].as<QuantedLinear>().bias.copy_from(full({3}, INFINITY));
  const Snapshot before(net);
  CHECK(fails([&] { fit_weights(net, feeding(net, x)); }, {"\"2\"", "not finite"}));
  CHECK(before.unchanged());
}
