// Graphs that no `freeze` would make, written out by hand.
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <sys/resource.h>

#include <algorithm>
#include <cmath>

#include "core/pool.hpp"
#include "quant/nets/nets.hpp"
#include "support/read_file.hpp"

using namespace stepgrad;
using namespace stepgrad::testing;

namespace {

std::string repeated(const std::string& item, int count) {
  return fmt::format("{}", fmt::join(std::vector(count, item), ","));
}

// Checks that the most memory ever used grows by next to nothing while it lives.
struct LittleMemory {
  LittleMemory() = default;
  LittleMemory(const LittleMemory&) = delete;
  LittleMemory& operator=(const LittleMemory&) = delete;
  // NOLINTNEXTLINE(bugprone-exception-escape): CHECK throws only if told to stop at a failure.
  ~LittleMemory() { CHECK(detail::pool_statistics().peak_live_bytes <= peak + (size_t{32} << 20)); }

  size_t peak = detail::pool_statistics().peak_live_bytes;
};

// Nodes from "v0" to "v1" and on, which are each given as an op and what follows it in their JSON.
struct Chain {
  Chain& then(const std::string& op, const std::string& attributes = "",
              const std::string& operands = "") {
    nodes.push_back(
        fmt::format(R"({{"op":"{}","inputs":["v{}"{}],"output":"v{}","attributes":{{{}}}}})", op,
                    nodes.size(), operands, nodes.size() + 1, attributes));
    return *this;
  }

  quant::Model load() const {
    const std::string graph = fmt::format(
        R"({{"inputs":[{{"name":"v0","dtype":"float32","shape":[-1,{}]}}],"nodes":[{}{}],)"
        R"("outputs":[{}],"largest_value":{}}})",
        sample, constant_nodes, fmt::join(nodes, ","),
        repeated(fmt::format("\"v{}\"", nodes.size()), outputs), largest_value);
    const Scratch folder;
    save_safetensors(
        {tensors, {{"stepgrad_model", "1"}, {"stepgrad_codes", codes}, {"stepgrad_graph", graph}}},
        folder / "made.safetensors");
    return quant::Model::load(folder / "made.safetensors");
  }

  quant::Model load_in_little_memory() const {
    const LittleMemory check;
    return load();
  }
  Verdict refused(const std::string& cause) const {
    return fails([&] { load_in_little_memory(); }, {"made.safetensors", cause});
  }

  std::string sample = "4";
  std::string largest_value = "268435456";
  int outputs = 1;
  std::string codes = "{}";
  std::map<std::string, Tensor> tensors = {};
  std::string constant_nodes = {};  // They come first, each with its comma.
  std::vector<std::string> nodes = {};
};

std::string convolution(int padding) {
  return fmt::format(
      R"("stride":[1,1],"dilation":[1,1],"groups":1,"pad_before":[{0},{0}],"pad_after":[0,0])",
      padding);
}

}  // namespace

TEST_CASE("a graph beyond a limit on counts is refused") {
  CHECK(Chain{.largest_value = "268435457"}.refused("limit is 268435456"));
  for (const char* number : {"1e300", "18446744073709551615", "0", "\"1\""})
    CHECK(Chain{.largest_value = number}.refused("\"largest_value\" is invalid"));
  CHECK(Chain{.outputs = 1001}.refused("1001 outputs"));
  CHECK(Chain{.nodes = std::vector<std::string>(50001, "0")}.refused("50001 nodes"));
  CHECK(Chain{.sample = repeated("1", 64)}.refused("at most 64 integers"));
  CHECK(Chain{.sample = "[[[[[1]]]]]"}.refused("nested"));
  CHECK(Chain{.sample = repeated("1", 31)}.then("unsqueeze", R"("axis":1)").refused("33 axes"));
  CHECK(Chain().then(std::string(1001, 'x')).refused("1001 bytes in one name"));
  CHECK(Chain{.codes = R"({"w":{"format":"int4","shape":[1e300]}})"}.refused("no list"));
  CHECK(Chain{.codes = std::string(100, '[')}.refused("nested"));
  CHECK(Chain{.outputs = 1000}.load().outputs().size() == 1000);
}

TEST_CASE("a small file cannot call for much memory or work") {
  CHECK(Chain{.sample = "1,2,2"}
            .then("adaptive_avg_pool2d", R"("output":[40000,40000])")
            .refused("limit"));
  CHECK(Chain{.sample = "1,1000,1000"}
            .then("max_pool2d", R"("kernel":[500,500],"stride":[1,1],"padding":[0,0],)"
                                R"("ceil_mode":0,"dilation":[1,1])")
            .refused("operations"));
  const std::map<std::string, Tensor> kernel = {{"w", ones({1, 1, 300, 300})}};
  CHECK(Chain{.sample = "1,1000,1000", .tensors = kernel}
            .then("conv2d", convolution(0), R"(,"w",null)")
            .refused("operations"));
  CHECK(Chain{.sample = "1,1,1", .tensors = kernel}
            .then("conv2d", convolution(1000000), R"(,"w",null)")
            .refused("bytes"));
  // A slice would list every position of the long axis.
  CHECK(Chain()
            .then("slice", R"("axis":1,"begin":0,"end":0,"step":1)")
            .then("reshape", R"("shape":[0,1000000000000])")
            .then("slice", R"("axis":1,"begin":0,"end":1000000000000,"step":1)")
            .refused("bytes"));
}

TEST_CASE("values that are each small enough count together") {
  // Each takes 3 GiB for three samples, and all are needed at the end.
  Chain chain{.sample = "268435456"};
  for (int i = 0; i < 6; ++i) chain.then("exp");
  for (int i = 1; i < 6; ++i) chain.then("multiply", "", fmt::format(R"(,"v{}")", i));
  CHECK(chain.refused("bytes of memory"));
}

TEST_CASE("loading makes no activation") {
  Chain chain{.sample = "1,4000,4000", .tensors = {{"w", ones({1, 1, 3, 3})}}};
  for (int i = 0; i < 20; ++i) chain.then("conv2d", convolution(2), R"(,"w",null)").then("exp");
  const quant::Model model = chain.load_in_little_memory();
  CHECK(model.outputs()[0].shape == Shape{-1, 1, 4000, 4000});
  CHECK(model.kernels().size() == 40);
}

TEST_CASE("a damaged grid is refused by the load") {
  const std::string grid = R"("format":"int8","per":"tensor")";
  CHECK(Chain{.tensors = {{"step", full({}, -1)}}}
            .then("fake_quantize", grid, R"(,"step",null,null)")
            .refused("not positive"));
  CHECK(Chain().then("fake_quantize", grid, R"(,null,"v0",null)").refused("no scales"));
  CHECK(Chain().then("fake_quantize", grid, R"(,"v0",null,null)").refused("scales have shape"));
  // It would fit a single sample.
  CHECK(Chain{.tensors = {{"step", ones({1})}}}
            .then("fake_quantize", R"("format":"int8","per":"channel","axis":0)",
                  R"(,"step",null,null)")
            .refused("scales have shape"));
}

TEST_CASE("the border that a kernel writes out counts as work") {
  Chain chain{.sample = "1", .tensors = {{"one", ones({1, 1, 1, 1})}, {"step", ones({})}}};
  chain.constant_nodes =
      R"({"op":"fake_quantize","inputs":["one","step","step",null],"output":"codes",)"
      R"("attributes":{"format":"uint8","per":"tensor"}},)"
      R"({"op":"conv2d","inputs":["codes","codes",null],"output":"sum","attributes":{"groups":1,)"
      R"("stride":[99999,99999],"dilation":[1,1],"pad_before":[30000,30000],"pad_after":[0,0]}},)";
  CHECK(chain.then("relu").load_in_little_memory().value("sum").shape == Shape{1, 1, 1, 1});
}

TEST_CASE("an epilogue's vectors are not copied for each reshape behind it") {
  constexpr int64_t kChannels = 100'000;
  Chain chain{.sample = std::to_string(kChannels), .tensors = {{"v", ones({kChannels})}}};
  chain.then("batch_norm", R"("eps":0.1,"batch_statistics":0)", R"(,null,null,"v","v")");
  for (int i = 0; i < 2000; ++i) chain.then("flatten", R"("first":1,"last":1)");
  // They are no tensors, so only the process's own peak shows them: 1.6 GB, if they were.
  const auto peak_kilobytes = [] {
    rusage usage{};
    getrusage(RUSAGE_SELF, &usage);
    return usage.ru_maxrss;
  };
  const auto before = peak_kilobytes();
  CHECK(kernel_names(chain.load()) == std::vector<std::string>{"batch_norm"});
  CHECK(peak_kilobytes() - before < 400'000);
}

TEST_CASE("a registered op has only its own constants computed for it") {
  register_op(Function(
      "same", [](const Tensors& in) { return in[0]; }, nullptr));
  Chain chain{.tensors = {{"row", ones({1, 9000})}, {"column", ones({9000, 1})}}};
  chain.constant_nodes = R"({"op":"multiply","inputs":["row","column"],"output":"square"},)";
  CHECK(chain.then("same").load_in_little_memory().outputs()[0].shape == Shape{-1, 4});
}

TEST_CASE("a graph that grows with a high power of the batch size gives an error") {
  Chain chain{.sample = "1"};
  // Each pair of nodes multiplies the length by the batch size.
  for (int i = 0; i < 3; ++i)
    chain.then("reshape", R"("shape":[1,-1])").then("multiply", "", R"(,"v0")");
  const quant::Model model = chain.load();
  CHECK(model(ones({2, 1})).numel() == 16);
  CHECK(fails([&] { model(ones({900, 1})); }, {"bytes", "limit"}));
}

TEST_CASE("a program longer than a stretch of the planner keeps its values apart") {
  constexpr int kNodes = 4500;
  Chain chain;
  chain.then("relu");
  for (int i = 0; i < kNodes; ++i) chain.then("add", "", R"(,"v1")");
  const quant::Model model = chain.load();
  CHECK(identical(model(tensor<float>({-1, 1, 2, 3}, {1, 4})),
                  tensor<float>({0, 1, 2, 3}, {1, 4}) * (kNodes + 1)));
  CHECK(model.peak_activation_bytes() <= 8 * 64);
}

TEST_CASE("a graph that no file may hold is not saved") {
  nn::Sequential net;
  net.add(std::string(1001, 'x'), nn::ReLU());
  const Scratch folder;
  CHECK(fails([&] { quant::freeze(net, ones({1, 2})).save(folder / "model"); }, {"one name"}));
  CHECK_FALSE(exists(folder / "model"));
}

TEST_CASE("ONNX export refuses more windows than it can list") {
  const quant::Model model =
      Chain{.sample = "1,2,2"}.then("adaptive_max_pool2d", R"("output":[1,5000])").load();
  const Scratch folder;
  CHECK(fails([&] { model.export_onnx(folder / "model.onnx"); }, {"4096 windows"}));
}

TEST_CASE("a bias that is not finite reaches ONNX as the float that it is") {
  nn::Sequential net(nn::Linear(2, 1));
  train(net, quant::presets::lsq_plus(4, 4), {2});
  quant::convert(net);
  const Tensor bias = full({1}, INFINITY);
  net.state_dict().at("0.bias").copy_from(bias);
  const Scratch folder;
  quant::freeze(net, ones({1, 2})).export_onnx(folder / "model.onnx");
  CHECK(read_file(folder / "model.onnx").find(std::string("\0\0\x80\x7f", 4)) != std::string::npos);
}

TEST_CASE("counts from a checkpoint stop at the end of int64") {
  nn::Sequential net(nn::Linear(2, 2), nn::BatchNorm1d(2));
  quant::prepare(net, {.activation = quant::percentile_observer()});
  net(samples(4, {2}));
  Tensors counts;
  for (const auto& entry : net.state_dict().tensors) {
    if (entry.second.dtype() == DType::Int64) counts.push_back(entry.second);
  }
  REQUIRE(counts.size() == 3);
  for (const Tensor& count : counts) std::ranges::fill(count.write<int64_t>(), INT64_MAX);
  net(samples(4, {2}) * 10);
  for (const Tensor& count : counts) {
    CHECK(std::ranges::min(count.read<int64_t>()) >= 0);
    CHECK(std::ranges::max(count.read<int64_t>()) == INT64_MAX);
  }
}

// Last, since its call raises the peak that the others compare with.
TEST_CASE("constants that outgrow their file wait for the first use") {
  constexpr int64_t kSide = 6000;
  Chain chain{.sample = "1", .tensors = {{"row", ones({1, kSide})}, {"column", ones({kSide, 1})}}};
  chain.constant_nodes = R"({"op":"multiply","inputs":["row","column"],"output":"square"},)"
                         R"({"op":"max","inputs":["square"],"output":"one",)"
                         R"("attributes":{"axes":[],"keepdim":0}},)";
  const quant::Model model = chain.then("add", "", R"(,"one")").load_in_little_memory();
  CHECK(model.value("square").shape == Shape{kSide, kSide});
  CHECK(identical(model(ones({3, 1})), full({3, 1}, 2)));
}
