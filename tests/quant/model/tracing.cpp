#include "core/pool.hpp"
#include "quant/nets/nets.hpp"
#include "support/read_file.hpp"

using namespace stepgrad;
using namespace stepgrad::testing;

namespace {

using X = const Tensor&;

quant::Model frozen(std::function<Tensor(X)> function) {
  nn::Sequential model = nested(std::move(function));
  return quant::freeze(model, samples(1, {6}));
}

Verdict refused(const std::function<Tensor(X)>& function, const std::string& reason) {
  return fails([&] { frozen(function); }, {"block.inner", reason});
}

// An op with a kernel of its own.
Function scaling(const std::string& name, float factor) {
  const auto forward = [factor](const Tensors& in) {
    std::vector<float> values = in[0].to_vector();
    for (float& value : values) value *= factor;
    return tensor(values, in[0].shape());
  };
  return {name, forward, nullptr};
}

// Symmetric int8 with a step that is read from the values.
Tensor dynamically_quantized(const Tensors& in) {
  return fake_quantize(in[0], {.scales = full({}, max(abs(in[0])).item() / 127)});
}

}  // namespace

TEST_CASE("outputs may be inputs, constants or repeated") {
  Net net;
  const Tensor table = net.parameter("table", samples(2, {3}));
  bool with_constants = false;
  SUBCASE("all by sample") {}
  SUBCASE("with constants") { with_constants = true; }
  net.body = [&](const Tensors& in) {
    const Tensor y = relu(in[0] + in[1]);
    return with_constants ? Tensors{table, y, table * 2, table} : Tensors{y, in[1], y, detach(y)};
  };
  const auto inputs = [](int64_t batch) {
    return Tensors{samples(batch, {3}, 1), samples(batch, {3}, 2), samples(batch, {7}, 3)};
  };
  const quant::Model model = reloaded(quant::freeze(net, inputs(1)));
  for (const int64_t batch : {0, 1, 5, 70}) {
    const Tensors outputs = model(inputs(batch));
    REQUIRE(outputs.size() == 4);
    for (size_t i = 0; i < 4; ++i) CHECK(identical(outputs[i], net(inputs(batch))[i]));
  }
  model(inputs(1))[0].write<float>()[0] = 99;
  CHECK(identical(model(inputs(1))[0], net(inputs(1))[0]));
}

TEST_CASE("a weight that was quantized outside forward stays on the integer path") {
  const Grid grid{.scales = full({}, 0.05)};
  const Tensor weight = fake_quantize(randn({3, 6}), grid);
  const auto layer = [&](X x) { return linear(fake_quantize(x, grid), weight); };
  const quant::Model model = frozen(layer);
  CHECK(model.kernels().at(1).kernel == "integer linear");
  CHECK(identical(model(samples(5, {6})), layer(samples(5, {6}))));
}

TEST_CASE("inputs may be integers, and images NHWC") {
  nn::Sequential net(nn::Lambda([](X x) {
                       const Tensor image = cast(permute(x, {0, 3, 1, 2}), DType::Float32);
                       return fake_quantize(image, {.scales = max(image) / 100});
                     }),
                     nn::Conv2d(3, 2, 3));
  const auto pixels = [](int64_t batch) {
    return cast(Generator(batch).uniform({batch, 5, 4, 3}, 0, 256), DType::UInt8);
  };
  const quant::Model model = reloaded(quant::freeze(net, pixels(1)));
  CHECK(model.inputs()[0].dtype == DType::UInt8);
  for (const int64_t batch : {1, 5, 70}) CHECK(close(model(pixels(batch)), net(pixels(batch))));
}

TEST_CASE("the layout of an input in memory does not matter") {
  const quant::Model model = frozen_convnet();
  const Tensor x = permute(samples(5, {6, 6, 2}), {0, 3, 1, 2});
  CHECK(identical(model(x), model(tensor(x.to_vector(), x.shape()))));
}

TEST_CASE("a reshape may take one size from the batch and leave another open") {
  const quant::Model model = reloaded(frozen([](X x) { return reshape(x, {x.size(0), -1, 2}); }));
  CHECK(model.outputs()[0].shape == Shape{-1, 3, 2});
  for (const int64_t batch : {0, 1, 70}) {
    CHECK(identical(model(samples(batch, {6})), reshape(samples(batch, {6}), {batch, 3, 2})));
  }
}

TEST_CASE("a Function of built-in ops needs no registration") {
  const Function square(
      "square", [](const Tensors& in) { return in[0] * in[0]; }, nullptr);
  const quant::Model model = reloaded(frozen(square));
  REQUIRE(model.nodes().size() == 1);
  CHECK(model.nodes()[0].op == "multiply");
  CHECK(identical(model(samples(5, {6})), square(samples(5, {6}))));
}

TEST_CASE("a Function with its own kernel is one node once it is registered") {
  const Function triple = scaling("triple", 3);
  CHECK(fails([&] { frozen(triple); }, {"block.inner", "triple", "register_op"}));
  register_op(triple);
  const quant::Model model = reloaded(frozen(triple));
  CHECK(kernel_names(model, true) == std::vector<std::string>{"float triple"});
  for (const int64_t batch : {0, 1, 5, 70}) {
    CHECK(identical(model(samples(batch, {6})), samples(batch, {6}) * 3));
  }
  CHECK(frozen(scaling("triple", 3)).nodes()[0].op == "triple");
  CHECK(refused(scaling("triple", 4), "differs from the one registered"));
  CHECK(fails([] { register_op(scaling("relu", 1)); }, {"relu", "built-in"}));
}

TEST_CASE("a registered op may return its input for some values only") {
  const auto forward = [](const Tensors& in) {
    return max(in[0]).item() < 50 ? in[0] : clamp(in[0], 0, 50);
  };
  const Function limit("limit", forward, nullptr);
  register_op(limit);
  const auto excess = [&](X x) { return x - limit(x); };
  CHECK(identical(frozen(excess)(full({1, 6}, 60)), full({1, 6}, 10)));
}

TEST_CASE("a registered op may take its grid from the values") {
  const Function dynamic("dynamic", dynamically_quantized, nullptr);
  register_op(dynamic);
  const auto product = [&](X x) {
    return linear(dynamic(x), fake_quantize(samples(3, {6}), {.scales = full({}, 0.1)}));
  };
  CHECK(identical(frozen(product)(samples(5, {6}) * 40), product(samples(5, {6}) * 40)));
}

TEST_CASE("a registered op whose size depends on the values is an error, not an overflow") {
  const auto forward = [](const Tensors& in) {
    return zeros({in[0].size(0), max(in[0]).item() > 50 ? 10000 : 1});
  };
  const Function grow("grow", forward, nullptr);
  register_op(grow);
  const quant::Model model = frozen(grow);
  CHECK(fails([&] { model(full({1, 6}, 60)); }, {"grow", "block.inner", "[1, 10000]"}));
}

TEST_CASE("what a graph cannot repeat is an error with the layer's path") {
  const std::string reads = "depends on the input";
  CHECK(refused([](X x) { return sum(x).item() > 0 ? x : -x; }, reads));
  CHECK(refused([](X x) { return tensor(detach(x).to_vector(), x.shape()); }, reads));
  CHECK(refused(
      [](X x) {
        Tensor y = relu(x);
        y.write<float>()[0] = 1;
        return y;
      },
      reads));
  CHECK(refused(
      [](X x) {
        Tensor y = zeros(x.shape());
        y.copy_from(x);
        return y;
      },
      reads));
  const quant::Model inner = frozen(relu);
  CHECK(refused([&](X x) { return inner(x); }, reads));

  CHECK(refused([](X x) { return x + randn({6}); }, "random"));
  CHECK(refused([](X x) { return dropout(x); }, "random"));
  CHECK(refused([](X x) { return x + ones(x.shape()); }, "batch size"));
  CHECK(refused([](X x) { return x / static_cast<double>(x.size(0)); }, "batch size"));
  CHECK(refused([](X x) { return slice(x, 0, 0, x.size(0) / 2); }, "batch size"));
  CHECK(refused([](X x) { return x.size(0) > 2 ? relu(x) : sigmoid(x); }, "batch size"));
  CHECK(fails([] { frozen([](X x) { return zeros(x.shape()); }); }, {"returns", "batch size"}));
}

TEST_CASE("forward may read what does not depend on the input") {
  const Tensor gain = full({}, 2);
  const auto scaled = [&](X x) { return x * (gain + 1).item(); };
  CHECK(identical(frozen(scaled)(ones({4, 6})), full({4, 6}, 3)));
}

TEST_CASE("a registered op may insist on values such as the graph gives it") {
  const auto forward = [](const Tensors& in) {
    if (max(abs(sum(in[0], 1) - 1)).item() > 1e-4) throw std::invalid_argument("no probabilities");
    return in[0] * 100;
  };
  const Function percent("percent", forward, nullptr);
  register_op(percent);
  const auto layer = [&](X x) { return percent(softmax(x * 2, 1)); };
  CHECK(identical(reloaded(frozen(layer))(samples(5, {6})), layer(samples(5, {6}))));
}

TEST_CASE("a registered op may quantize what is a number only for real inputs") {
  const auto forward = [](const Tensors& in) {
    return fake_quantize(log(in[0] - 5), {.scales = full({}, 0.125)});
  };
  const Function coded_log("coded_log", forward, nullptr);
  register_op(coded_log);
  nn::Sequential layer = nested([&](X x) { return coded_log(x); });
  const Tensor x = abs(samples(5, {6})) + 6;
  const quant::Model model = reloaded(quant::freeze(layer, x));
  CHECK(identical(model(x), layer(x)));
  CHECK(fails([&] { model(x * 0); }, {"NaN"}));
}

TEST_CASE("codes that a registered op or an empty pad hands on reach an integer product") {
  const Function pass(
      "pass", [](const Tensors& in) { return in[0]; }, nullptr);
  register_op(pass);
  const Tensor weight = fake_quantize(samples(3, {6}), {.scales = full({}, 0.25)});
  const auto layer = [&](X x) {
    const Tensor codes = flatten(fake_quantize(x, {.scales = full({}, 0.5)}), 1);
    return linear(pad(pass(pass(codes)), {}, {.value = 1}), weight);
  };
  const quant::Model model = reloaded(frozen(layer));
  CHECK(kernel_names(model).back() == "integer linear");
  CHECK(identical(model(samples(5, {6})), layer(samples(5, {6}))));
  const Scratch folder;
  model.export_header(folder / "model.h");
  CHECK(read_file(folder / "model.h").find("_multipliers[3] = {\n  0x1p-3f,") != std::string::npos);
}

TEST_CASE("tracing lets go of the values that forward has dropped") {
  std::vector<size_t> live;
  nn::Lambda layer([&](Tensor x) {
    for (int i = 0; i < 10; ++i) {
      x = tanh(x);
      live.push_back(detail::pool_statistics().live_bytes);
    }
    return x;
  });
  quant::freeze(layer, samples(1, {1000}));
  CHECK(live[9] == live[0]);
}

TEST_CASE("a model may give NaN on inputs other than its own") {
  const Threads two(2);
  nn::Lambda layer([](X x) { return fake_quantize(log(x - 5), {.scales = full({}, 0.1)}); });
  const Tensor x = full({2, 100000}, 7);
  CHECK(identical(quant::freeze(layer, x)(x), layer(x)));
}

TEST_CASE("freeze refuses an unconverted model and examples without a batch") {
  nn::Sequential model = small_convnet();
  CHECK(fails([&] { quant::freeze(model, Tensors{}); }, {"no example"}));
  CHECK(fails([&] { quant::freeze(model, zeros({0, 2, 6, 6})); }, {"[0, 2, 6, 6]"}));
  train(model, quant::presets::lsq_plus(4, 4), {2, 6, 6});
  CHECK(fails(
      [&] {
        quant::freeze(model, samples(1, {2, 6, 6}));
      },
      {"conv.input_quanter", "convert"}));
}

TEST_CASE("a model and its frozen form leave each other alone") {
  nn::Sequential model = small_convnet();
  const Tensor x = samples(5, {2, 6, 6});
  model.find("fc").eval();
  const StateDict before = copy_of(model.state_dict());
  const quant::Model engine = quant::freeze(model, x);
  CHECK(fails([&] { quant::freeze(model, samples(1, {3, 6, 6})); }, {"conv"}));
  CHECK(identical(model.state_dict(), before));
  CHECK(model.find("norm").training());
  CHECK_FALSE(model.find("fc").training());

  const Tensor expected = engine(x);
  model.eval();
  CHECK(close(expected, model(x)));
  for (const Tensor& parameter : model.parameters()) parameter.write<float>()[0] += 1;
  model.train();
  train(model, quant::presets::lsq_plus(4, 4), {2, 6, 6});
  quant::convert(model);
  CHECK(identical(engine(x), expected));
  CHECK(identical(reloaded(engine)(x), expected));
}
