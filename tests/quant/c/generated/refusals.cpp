// What cannot become C says so, with its layer and a remedy.
#include "models.hpp"
#include "quant/c/generated/on_host.hpp"
#include "recipe.hpp"

using namespace stepgrad;
using namespace stepgrad::testing;

namespace {

using X = const Tensor&;
const Shape kSample = {2, 4, 4};

Verdict refuses(const quant::Model& model, const std::vector<std::string>& parts) {
  const Scratch folder;
  Verdict verdict = fails([&] { model.export_c(folder / "model.c"); }, parts);
  if (!is_empty(folder / "")) verdict.fault += "it has written a file";
  return verdict;
}

// Two convolutions with the layer "odd" before, between or behind them.
nn::Sequential around(const nn::AnyLayer& odd, int place) {
  nn::Sequential net;
  for (int i = 0; i < 3; ++i) {
    if (i == place) net.add("odd", odd);
    if (i < 2) net.add("conv" + std::to_string(i), nn::Conv2d(2, 2, 1));
  }
  return net;
}

quant::Model with(const nn::AnyLayer& odd, int place) {
  nn::Sequential net = around(odd, place);
  return placed(net, kSample, quant::presets::calibrated_int8());
}

}  // namespace

TEST_CASE("ops without an integer form are refused wherever they are") {
  CHECK(refuses(with(nn::GroupNorm(1, 2), 0), {"odd", "before model_encode"}));
  CHECK(refuses(with(nn::GroupNorm(1, 2), 1), {"odd", "GroupNorm", "replace"}));
  const auto bilinear = [](X x) { return interpolate(x, {8, 8}, {InterpolationMode::Linear}); };
  CHECK(refuses(with(nn::Lambda(bilinear), 1), {"resize", "odd", "no integer form"}));
  CHECK(refuses(with(nn::Lambda([](X x) { return softmax(x, 1); }), 2),
                {"softmax", "odd", "model_decode"}));
  CHECK(refuses(with(nn::Lambda(sigmoid), 2), {"sigmoid", "odd", "model_decode", "quant::Stub"}));
  CHECK(refuses(with(nn::Lambda([](X x) { return log(x); }), 2), {"log", "odd"}));
  CHECK(refuses(with(nn::Lambda([](X x) { return x / 0; }), 2), {"odd", "overflow"}));
}

TEST_CASE("a model with quanters at its products alone is told how to get the others") {
  const auto reference = [](const std::string& name, const models::Options& options) {
    return prepared(*models::make(name, options), {1, 8, 8}, models::recipe(name, 4, 4));
  };
  CHECK(refuses(reference("resnet20", {8}),
                {"add", "blocks.0", "stepgrad quantize", "place_quanters"}));
  CHECK(refuses(reference("mobilenet", {8}), {"adaptive_avg_pool2d", "place_quanters"}));
  CHECK(refuses(reference("convnet", {8, 10, swish}), {"swish", "place_quanters"}));
}

TEST_CASE("formats that do not sum on integers are refused") {
  const auto in = [](const quant::Config& config) {
    nn::Sequential net = around(nn::ReLU(), 1);
    return prepared(net, kSample, config);
  };
  CHECK(refuses(in(quant::presets::calibrated_fp8()), {"conv0", "integers"}));
  CHECK(refuses(in(quant::presets::weight_only(4, 2)), {"conv0", "sums in float"}));
  quant::Config config = quant::presets::lsq_plus(4, 4);
  config.rules = {quant::skip(quant::by_name("conv1"))};
  CHECK(refuses(in(config), {"conv1", "sums in float"}));
  config.rules = {{quant::by_name("conv1"), quant::lsq_plus_act({.offset = quant::Offset::Real})}};
  CHECK(refuses(in(config), {"conv1", "real offset"}));
  nn::Sequential in_float = around(nn::ReLU(), 1);
  CHECK(refuses(quant::freeze(in_float, samples(1, kSample)), {"conv0", "stepgrad quantize"}));
}

TEST_CASE("C takes one input and one output, of one sample") {
  Net net;
  const nn::Child left = net.child("left", nn::Conv2d(2, 2, 1));
  const nn::Child right = net.child("right", nn::Conv2d(2, 2, 1));
  quant::Config config = quant::presets::lsq_plus(8, 8);
  config.rules = {{quant::by_name("right"), quant::lsq_plus_act({.bits = 4})}};
  net.body = [&](const Tensors& x) { return Tensors{concat({left(x[0]), right(x[0])}, 1)}; };
  CHECK(refuses(prepared(net, kSample, config), {"right", "more than one way", "quant::Stub"}));
  net.body = [&](const Tensors& x) { return Tensors{left(x[0]), left(x[0]) + 1}; };
  CHECK(refuses(quant::freeze(net, samples(1, kSample)), {"2 outputs"}));
  net.body = [&](const Tensors& x) { return Tensors{left(x[0] - mean(x[0], 0))}; };
  CHECK(refuses(quant::freeze(net, samples(1, kSample)), {"mean", "mix samples"}));
  net.body = [&](const Tensors&) { return Tensors{ones({1, 2})}; };
  CHECK(refuses(quant::freeze(net, samples(1, kSample)), {"does not depend on the input"}));
}
