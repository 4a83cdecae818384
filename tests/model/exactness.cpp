// The trained model, the converted one, the engine and the reloaded engine give the same bits.
#include <algorithm>

#include "models.hpp"
#include "nets.hpp"

using namespace stepgrad;
using namespace stepgrad::testing;

namespace {

using X = const Tensor&;

// Converts a trained model. Smaller batches are the first samples of the largest.
quant::Model check_exact(nn::Layer& model, const Shape& sample, int64_t largest = 9,
                         quant::ConvertOptions options = {}) {
  const NoGrad unrecorded;
  const Tensor x = samples(largest, sample) * 1.5;
  model.eval();
  const Tensor expected = model(x);
  quant::convert(model, options);
  quant::Model engine = quant::freeze(model, x);
  const quant::Model loaded = reloaded(engine);
  for (const int threads : {1, 2}) {
    for (const int64_t batch : {threads == 1 ? int64_t{1} : int64_t{3}, largest}) {
      INFO("a batch of ", batch, " on ", threads, " threads");
      const Threads limit(threads);
      const Tensor part = slice(x, 0, 0, batch);
      const Tensor wanted = slice(expected, 0, 0, batch);
      CHECK(identical(model(part), wanted));
      CHECK(identical(engine(part), wanted));
      CHECK(identical(loaded(part), wanted));
    }
  }
  return engine;
}

// Builds a graph step by step; each step reads the latest value, and some an earlier one too.
class RandomNet : public nn::Layer {
 public:
  static inline const Shape kSample = {4, 8, 8};

  explicit RandomNet(uint64_t seed) : random_(seed) {
    manual_seed(seed);
    values_ = {samples(2, kSample)};
    convolve();
    for (int step = 0; step < 9; ++step) grow();
    then([](X x) { return flatten(x, 1); });
    then_layer(nn::Linear(latest().size(1), 6));
    if (random_.below(2) == 0) normalize(nn::BatchNorm1d(6));
  }

  quant::Config config() {
    const auto format = [&](int64_t encodings) {
      return Format{static_cast<Encoding>(random_.below(encodings)), one_of({2, 3, 4, 7, 8, 8})};
    };
    const auto offset = [&] { return one_of({quant::Offset::None, quant::Offset::ZeroPoint}); };
    return {quant::lsq({format(3), per_tensor(), offset()}),
            quant::lsq({format(2), one_of({per_tensor(), per_channel()}), offset()})};
  }

 protected:
  Tensor forward(const Tensor& x) override {
    Tensors values = {x};
    for (const Step& step : steps_) values.push_back(step(values));
    return values.back();
  }

 private:
  using Step = std::function<Tensor(const Tensors&)>;

  template <class T>
  T one_of(std::initializer_list<T> choices) {
    return choices.begin()[random_.below(std::ssize(choices))];
  }
  const Tensor& latest() const { return values_.back(); }
  void append(const Step& step) {
    steps_.push_back(step);
    values_.push_back(detach(step(values_)));
  }
  void then(const std::function<Tensor(X)>& function) {
    append([function](const Tensors& values) { return function(values.back()); });
  }
  nn::Child adopt(nn::AnyLayer layer) {
    return child(std::to_string(steps_.size()), std::move(layer));
  }
  void then_layer(nn::AnyLayer layer) { then(adopt(std::move(layer))); }

  template <class Norm>
  void normalize(Norm norm) {
    std::ranges::copy(std::vector{0.0F, 100.0F, -0.01F},
                      norm.weight.template write<float>().begin());
    then_layer(std::move(norm));
  }

  void convolve() {
    const int64_t in = latest().size(1);
    const int64_t groups = one_of<int64_t>({1, 1, 2, in});
    const int64_t out = groups == in || random_.below(2) == 0 ? in : 6;
    const bool bias = random_.below(2) == 0;
    const int64_t side = std::min(latest().size(2), latest().size(3));
    const auto mode = static_cast<PaddingMode>(side > 2 ? random_.below(4) : 0);
    const int64_t kind = random_.below(5);
    if (kind == 0 && side <= 8) {
      then_layer(nn::ConvTranspose2d(in, out, 3, {2, 1, 1, groups, bias}));
    } else if (kind == 1) {
      const Shape shape = {-1, out, latest().size(2), latest().size(3)};
      then([](X x) { return flatten(x, 2); });
      then_layer(nn::Conv1d(in, out, 3, {1, 1, 1, groups, bias, mode}));
      if (bias) normalize(nn::BatchNorm1d(out));
      then([shape](X x) { return reshape(x, shape); });
    } else {
      const int64_t stride = one_of({1, 1, 1, 2});
      const int64_t dilation = one_of({1, 2});
      const int64_t kernel = one_of({1, 2, 3});
      then_layer(
          nn::Conv2d(in, out, kernel, {stride, Padding::same(), dilation, groups, bias, mode}));
    }
    if (random_.below(3) > 0) normalize(nn::BatchNorm2d(out));
  }

  void join() {
    std::vector<size_t> alike;
    for (size_t i = 0; i < values_.size(); ++i) {
      if (values_[i].shape() == latest().shape()) alike.push_back(i);
    }
    const size_t other = alike[random_.below(std::ssize(alike))];
    const int64_t kind = random_.below(4);
    if (kind == 0) return append([other](const Tensors& v) { return v.back() + v[other]; });
    if (kind == 1) return append([other](const Tensors& v) { return v[other] + v.back(); });
    const nn::Child layer = kind == 2 ? adopt(quant::Add()) : adopt(quant::Concat());
    append([layer, other](const Tensors& v) { return layer(v[other], v.back()); });
  }

  void pool() {
    const int64_t kind = latest().size(2) < 2 || latest().size(3) < 2 ? 0 : random_.below(6);
    if (kind == 0) return then([](X x) { return max_pool2d(x, 3, {.stride = 1, .padding = 1}); });
    if (kind == 1) return then([](X x) { return avg_pool2d(x, 2); });
    if (kind > 2) return then([](X x) { return max_pool2d(x, 2); });
    then_layer(quant::Stub());
    then([](X x) { return adaptive_avg_pool2d(x, 1); });
  }

  void grow() {
    switch (random_.below(10)) {
      case 0: return then(one_of({relu, relu6}));
      case 1: return then_layer(quant::Stub());
      case 2: return pool();
      case 3: return normalize(nn::BatchNorm2d(latest().size(1)));
      case 4: return then([](X x) { return transpose(x, 2, 3); });
      case 5:
        return then([](X x) { return reshape(x, {x.size(0), x.size(1), x.size(3), x.size(2)}); });
      case 6:
      case 7: return join();
      default: return convolve();
    }
  }

  Generator random_;
  std::vector<Step> steps_;
  Tensors values_;  // Of one run while it is built, for their shapes.
};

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
  for (uint64_t seed = 0; seed < 40; ++seed) {
    CAPTURE(seed);
    RandomNet net(seed);
    train(net, net.config(), RandomNet::kSample);
    const quant::Model engine =
        check_exact(net, RandomNet::kSample, 5, {.remain_weight = seed % 5 == 0});
    for (const quant::KernelInfo& info : engine.kernels()) {
      if (info.multiply_accumulates > 0) CHECK_FALSE(info.in_float);
    }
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
