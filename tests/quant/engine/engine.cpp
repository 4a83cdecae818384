// What the engine runs, what that costs, and how it is called.
#include <cmath>
#include <thread>

#include "core/pool.hpp"
#include "quant/nets/nets.hpp"

using namespace stepgrad;
using namespace stepgrad::testing;

namespace {

using Names = std::vector<std::string>;

struct Residual : nn::Layer {
  nn::Child stem = child("stem", nn::Sequential(nn::Conv2d(2, 8, 3), nn::BatchNorm2d(8), nn::ReLU(),
                                                nn::MaxPool2d(2), quant::Stub()));
  nn::Child body =
      child("body", nn::Sequential(nn::Conv2d(8, 8, 3, {.padding = 1}), nn::BatchNorm2d(8)));
  nn::Child add = child("add", quant::Add());
  nn::Child stub = child("stub", quant::Stub());
  nn::Child head = child("head", nn::Linear(8, 3));

  Tensor forward(const Tensor& x) override {
    const Tensor y = stem(x);
    return head(flatten(adaptive_avg_pool2d(stub(relu(add(body(y), y))), 1), 1));
  }
};

}  // namespace

TEST_CASE("a residual network of Add and Stub has no kernel in float") {
  manual_seed(0);
  Residual net;
  train(net, quant::presets::lsq_plus(4, 4), {2, 8, 8});
  quant::convert(net);
  const Tensor x = samples(5, {2, 8, 8});
  const quant::Model model = quant::freeze(net, x);
  CHECK(kernel_names(model, true).empty());
  CHECK(identical(model(x), net(x)));
}

TEST_CASE("all that a float model computes is listed as in float") {
  nn::Sequential net(nn::ReLU(), nn::Linear(6, 3),
                     nn::Lambda([](const Tensor& x) { return argmax(x, 1); }));
  CHECK(kernel_names(quant::freeze(net, samples(1, {6})), true) ==
        Names{"relu", "float linear", "float argmax"});
}

TEST_CASE("kernels, their costs and the peak memory are as counted by hand") {
  const quant::Model model = frozen_convnet();
  REQUIRE(kernel_names(model) == Names{"quantize", "integer conv2d",
                                       "scale+batch_norm+relu+max_pool+quantize", "integer linear",
                                       "scale"});
  const std::vector<quant::KernelInfo> kernels = model.kernels();
  CHECK(kernels[1].layer == "conv");
  CHECK(kernels[1].format == "uint4 x int3");
  CHECK(kernels[1].multiply_accumulates == 6 * 6 * 8 * 2 * 3 * 3);
  CHECK(kernels[1].bytes == 8 * 2 * 3 * 3 * 3 / 8);
  CHECK(kernels[3].layer == "fc");
  CHECK(kernels[3].multiply_accumulates == 72 * 5);
  CHECK(kernels[3].bytes == 72 * 5 * 3 / 8);
  // The convolution's input and its result: 72 codes, or two cache lines, each.
  CHECK(model.peak_activation_bytes() == 2 * 128);
}

TEST_CASE("the peak memory counts the sums of a grouped layer, which are written out") {
  const auto peak_with = [](int64_t groups) {
    nn::Sequential net(nn::Conv2d(8, 8, 1, {.groups = groups}));
    const Tensor x = samples(1, {8, 16, 16});
    quant::prepare(net, quant::presets::lsq_plus(8, 8));
    net(x);
    net.eval();
    quant::convert(net);
    return quant::freeze(net, x).peak_activation_bytes();
  };
  CHECK(peak_with(2) == peak_with(1) + 8 * 16 * 16 * 4);
}

TEST_CASE("a transposed convolution counts one kernel for each input pixel") {
  nn::ConvTranspose2d layer(4, 6, 3, {.stride = 2, .groups = 2});
  const quant::KernelInfo info = quant::freeze(layer, samples(1, {4, 5, 5})).kernels().at(0);
  CHECK(info.multiply_accumulates == 5 * 5 * 4 * 3 * 3 * 3);
  CHECK(info.bytes == 4 * 3 * 3 * 3 * 4);
}

TEST_CASE("steady runs take no buffer from the system") {
  const Threads one(1);
  const quant::Model model = frozen_convnet();
  const Tensor x = samples(70, {2, 6, 6});
  model(x);
  const detail::PoolStatistics before = detail::pool_statistics();
  for (int run = 0; run < 5; ++run) model(x);
  CHECK(detail::pool_statistics().system_allocations == before.system_allocations);
  CHECK(detail::pool_statistics().live_bytes == before.live_bytes);
}

TEST_CASE("one model serves many threads at once") {
  const quant::Model original = frozen_convnet();
  const Tensor x = samples(24, {2, 6, 6});
  const Tensor expected = original(x);
  // Just loaded, so that the threads also race to plan each batch size.
  const quant::Model model = reloaded(original);
  std::vector<int> right(6);
  std::vector<std::thread> threads;
  threads.reserve(right.size());
  for (int64_t id = 0; id < std::ssize(right); ++id) {
    threads.emplace_back([&, id] {
      for (int64_t end = id + 1; end <= id + 12; ++end) {
        right[id] += identical(model(slice(x, 0, id, end)), slice(expected, 0, id, end)) ? 1 : 0;
      }
    });
  }
  for (std::thread& thread : threads) thread.join();
  CHECK(right == std::vector(6, 12));
}

TEST_CASE("a NaN in the input is an error that names the layer, and the model goes on") {
  const quant::Model model = frozen_convnet();
  const Tensor good = samples(70, {2, 6, 6});
  const Tensor expected = model(good);
  for (const int count : {1, 2}) {
    const Threads limit(count);
    const Tensor bad = clone(good);
    bad.write<float>().back() = NAN;
    CHECK(fails([&] { model(bad); }, {"conv.input_quanter", "NaN"}));
    CHECK(identical(model(good), expected));
  }
}

TEST_CASE("wrong inputs are errors that name them") {
  const quant::Model model = frozen_convnet();
  const Tensor x = zeros({1, 2, 6, 6});
  CHECK(fails([&] { model(zeros({1, 2, 6, 7})); }, {"\"input\"", "[1, 2, 6, 7]", "[-1, 2, 6, 6]"}));
  CHECK(fails([&] { model(zeros({2, 6, 6})); }, {"[2, 6, 6]"}));
  CHECK(fails([&] { model(zeros({})); }, {"[]"}));
  CHECK(fails([&] { model(cast(x, DType::UInt8)); }, {"uint8", "float32"}));
  CHECK(fails([&] { model(Tensor()); }, {"undefined"}));
  CHECK(fails([&] { model(Tensors{x, x}); }, {"1 inputs, not 2"}));

  Net pair;
  pair.body = [](const Tensors& in) { return in; };
  const quant::Model both = quant::freeze(pair, Tensors{x, x});
  CHECK(fails([&] { both(Tensors{x, zeros({3, 2, 6, 6})}); }, {"input#2", "batch of 3"}));
  CHECK(fails([&] { both(x); }, {"2 outputs"}));
}
