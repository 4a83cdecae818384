// The trained model, the converted one, the engine and the reloaded engine give the same bits.
#include <algorithm>

#include "models.hpp"
#include "quant/nets/exact.hpp"
#include "quant/nets/random_net.hpp"

using namespace stepgrad;
using namespace stepgrad::testing;

namespace {

using X = const Tensor&;

nn::Sequential two_linears(const Tensor& first, const Tensor& second) {
  return nn::Sequential(nn::Linear(first), nn::ReLU(), nn::Linear(second));
}

}  // namespace

TEST_SUITE_BEGIN("exactness");

TEST_CASE("the reference models are exact at 8, 4 and 2 bits") {
  for (const std::string name : {"mlp", "convnet", "resnet20", "mobilenet"}) {
    for (const int bits : {8, 4, 2}) {
      INFO(name, " at ", bits, " bits");
      manual_seed(0);
      const auto model = models::make(name, {.image = 8});
      train(*model, quant::presets::lsq_plus(bits, bits), {1, 8, 8});
      const quant::Model engine = check_exact(*model, {1, 8, 8});
      const Tensor logits = engine(samples(2, {1, 8, 8}));
      CHECK(max(abs(logits)).item() > 0);
    }
  }
}

TEST_CASE("random graphs are exact") {
  for (uint64_t seed = 0; seed < RandomNet::count(); ++seed) {
    CAPTURE(seed);
    RandomNet net(seed);
    train(net, net.config(), net.sample());
    CHECK(float_products(check_exact(net, net.sample(), 5, {.remain_weight = seed % 5 == 0}))
              .empty());
  }
}

TEST_CASE("random graphs thaw to the same function, and are exact with placed quanters") {
  for (uint64_t seed = 0; seed < RandomNet::count() / 2; ++seed) {
    CAPTURE(seed);
    RandomNet net(seed);
    const Tensor x = samples(3, net.sample());
    const auto graph = quant::thaw(quant::freeze(net, x));
    net.eval();
    CHECK(identical((*graph)(x), net(x)));
    const quant::Config config = net.config();
    quant::place_quanters(*graph, config);
    train(*graph, config, net.sample());
    CHECK(float_products(check_exact(*graph, net.sample(), 5)).empty());
  }
}

TEST_CASE("a batch of many slices is exact") {
  nn::Sequential model = small_convnet();
  train(model, quant::presets::lsq_plus(8, 8), {2, 6, 6});
  check_exact(model, {2, 6, 6}, 201);
}

TEST_CASE("tied weights and shared quanters are exact") {
  const Tensor weight = samples(6, {6});
  quant::Config config = quant::presets::lsq_plus(4, 4);
  Tensor second = weight;
  SUBCASE("tied") {}
  SUBCASE("shared") {
    second = samples(6, {6}, 2);
    config = {quant::shared(config.activation), quant::shared(config.weight)};
  }
  nn::Sequential model = two_linears(weight, second);
  train(model, config, {6});
  CHECK(kernel_names(check_exact(model, {6}), true).empty());
}

TEST_CASE("a BatchNorm on the batch's statistics folds in the engine as in the layers") {
  manual_seed(0);
  nn::Sequential model(nn::Conv2d(2, 8, 3), nn::BatchNorm2d(8, {.track_running_stats = false}));
  train(model, quant::presets::lsq_plus(8, 8), {2, 6, 6});
  quant::convert(model);
  const Tensor x = samples(5, {2, 6, 6});
  CHECK(identical(quant::freeze(model, x)(x), model(x)));
}

TEST_CASE("two BatchNorms and a shortcut share the sums of one convolution") {
  manual_seed(0);
  Net net;
  const nn::Child conv = net.child("conv", nn::Conv2d(2, 8, 3));
  const nn::Child first = net.child("first", nn::BatchNorm2d(8));
  const nn::Child second = net.child("second", nn::BatchNorm2d(8));
  net.body = [&](const Tensors& in) {
    const Tensor y = conv(in[0]);
    const Tensor active = relu(first(y));
    return Tensors{active + second(y) + y};
  };
  train(net, quant::presets::lsq_plus(4, 4), {2, 6, 6});
  CHECK(std::ranges::count(kernel_names(check_exact(net, {2, 6, 6})), "integer conv2d") == 1);
}

TEST_CASE("a convolution along the batch axis is exact") {
  manual_seed(0);
  nn::Sequential model(nn::Lambda([](X x) {
                         return permute(x, {2, 1, 0});
                       }),
                       nn::Conv1d(4, 3, 3, {.padding = 1}));
  train(model, quant::presets::lsq_plus(8, 8), {4, 2});
  quant::convert(model);
  const quant::Model engine = quant::freeze(model, samples(1, {4, 2}));
  for (const int64_t batch : {9, 4}) {
    CHECK(identical(engine(samples(batch, {4, 2})), model(samples(batch, {4, 2}))));
  }
}

TEST_CASE("the engine's sums equal plain 64-bit ones at the full 8-bit range") {
  constexpr int64_t kIn = 32;
  constexpr int64_t kOut = 8;
  constexpr int64_t kSide = 4;
  constexpr int64_t kZero = 3;
  // Mostly the extreme codes, whose pairs overflow 16 bits.
  const Tensor codes = clamp(round(samples(2, {kIn, kSide, kSide}) * 200 + 255), 0, 255);
  const Tensor weight = clamp(round(samples(kOut, {kIn, 3, 3}, 2) * 400), -128, 127);
  nn::Lambda layer([&](X x) {
    const Grid input{{Encoding::Unsigned, 8}, {}, ones({}), full({}, kZero)};
    return conv2d(fake_quantize(x, input), fake_quantize(weight, {.scales = ones({})}), {},
                  {.padding = 1});
  });

  const std::vector<float> in = codes.to_vector();
  const std::vector<float> w = weight.to_vector();
  std::vector<float> expected;
  for (int64_t at = 0; at < 2 * kOut * kSide * kSide; ++at) {
    const int64_t image = at / (kOut * kSide * kSide);
    const int64_t channel = at / (kSide * kSide) % kOut;
    int64_t total = 0;
    for (int64_t tap = 0; tap < kIn * 9; ++tap) {
      const int64_t row = at / kSide % kSide + tap / 3 % 3 - 1;
      const int64_t column = at % kSide + tap % 3 - 1;
      if (row < 0 || row >= kSide || column < 0 || column >= kSide) continue;
      const float code = in[((image * kIn + tap / 9) * kSide + row) * kSide + column];
      total +=
          (static_cast<int64_t>(code) - kZero) * static_cast<int64_t>(w[channel * kIn * 9 + tap]);
    }
    expected.push_back(static_cast<float>(total));
  }
  const quant::Model engine = reloaded(quant::freeze(layer, codes));
  CHECK(kernel_names(engine, true).empty());
  CHECK(identical(engine(codes - kZero), tensor(expected, {2, kOut, kSide, kSide})));
}

TEST_CASE("formats without an integer sum agree closely and are listed as in float") {
  using namespace quant;
  const QuanterFactory activation = lsq_plus_act({.bits = 4});
  const QuanterFactory weight = lsq_plus_weight({.bits = 4});
  const Spec by_channel{{Encoding::Unsigned, 4}, per_channel(), Offset::ZeroPoint};
  const std::map<std::string, Config> configs = {
      {"real offsets", {lsq_plus_act({.bits = 4, .offset = Offset::Real}), weight}},
      {"groups", {activation, lsq_plus_weight({.bits = 4, .granularity = per_group(2)})}},
      {"e4m3", {abs_max({{Encoding::E4M3}}), channel_wise_abs_max({Encoding::E4M3})}},
      {"e5m2", {abs_max({{Encoding::E5M2}}), channel_wise_abs_max({Encoding::E5M2})}},
      {"activations per channel", {lsq(by_channel), weight}}};
  for (const auto& entry : configs) {
    INFO(entry.first);
    nn::Sequential model = small_convnet();
    train(model, entry.second, {2, 6, 6});
    const Tensor x = samples(70, {2, 6, 6});
    model.eval();
    const Tensor trained = model(x);
    convert(model);
    const Model engine = reloaded(freeze(model, x));
    CHECK(identical(model(x), trained));
    CHECK(close(engine(x), trained));
    const std::vector<std::string> in_float = kernel_names(engine, true);
    CHECK(std::ranges::count(in_float, "float conv2d") == 1);
    CHECK(std::ranges::count(in_float, "float linear") == 1);
  }
}

TEST_SUITE_END();
