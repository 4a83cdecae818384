// Runs the manual's C++ blocks, and checks what their pages say about them.
#include <algorithm>
#include <cmath>
#include <iostream>
#include <sstream>

#include "autograd/op.hpp"
#include "support/checks.hpp"

using namespace stepgrad;
using namespace stepgrad::testing;

namespace {

// A reader's surroundings: an empty working directory, a terminal, and some data.
class Reader {
 public:
  Reader() { std::filesystem::current_path(folder_ / "."); }
  Reader(const Reader&) = delete;
  Reader& operator=(const Reader&) = delete;
  ~Reader() {
    std::cout.rdbuf(terminal_);
    std::filesystem::current_path(home_);
  }

  // What the block has printed. From here on, doctest's own messages reach the terminal again.
  std::string printed() {
    std::cout.rdbuf(terminal_);
    return printed_.str();
  }
  void listen() { std::cout.rdbuf(printed_.rdbuf()); }

  static nn::Sequential mlp() {
    nn::Sequential net;
    net.add("body", nn::Sequential(nn::Linear(64, 8), nn::ReLU()));
    net.add("head", nn::Linear(8, 2));
    return net;
  }
  static void calibrate(nn::Layer& net, const quant::Config& config, const Tensor& x) {
    quant::prepare(net, config);
    quant::calibrate(net, [&] { net(x); });
  }
  static std::string format_at(nn::Layer& net, const std::string& path) {
    return to_string(net.find(path).as<quant::Quanter>().spec().format);
  }

  const Tensor samples = Generator(1).normal({16, 64});
  const Tensor classes = cast(sum(samples, 1) > 0, DType::Int64);
  const nn::TensorDataset data{samples, classes};

 private:
  const Scratch folder_;
  const std::filesystem::path home_ = std::filesystem::current_path();
  std::ostringstream printed_;
  std::streambuf* const terminal_ = std::cout.rdbuf();
};

}  // namespace

TEST_CASE_FIXTURE(Reader, "training.md: tensors") {
  listen();
#include "training/tensors.inc"
  // The derivative of (x - 2) * x is 2 x - 2, where x is above 2.
  CHECK(printed() == to_string(tensor({0, 0, 4, 6, 8, 10}, {2, 3})) + "\n");
  CHECK(first == 2);
}

TEST_CASE("training.md: faster gradients") {
  nn::Sequential net(nn::Linear(4, 3));
  quant::prepare(net, quant::presets::lsq_plus(4, 4));
  const Tensor x = rand({8, 4});
  const Tensor y = zeros({8}, DType::Int64);
#include "training/faster_gradients.inc"
  CHECK(net.parameters().front().grad().dtype() == DType::Float32);
}

TEST_CASE_FIXTURE(Reader, "training.md: layers, data and the profiler") {
  const Tensor images = full({200, 1, 28, 28}, 255, DType::UInt8);
  const Tensor labels = zeros({200}, DType::Int64);
  listen();
#include "training/data.inc"
#include "training/layers.inc"
  const auto [x, y] = *loader.begin();
#include "training/profiling.inc"
  const std::string text = printed();
  CHECK(text.find("BatchNorm2d") < text.find("backward ms"));
  CHECK(text.find("conv2d") != std::string::npos);
  CHECK(net(x).shape() == Shape{128, 10});
  CHECK(max(x).item() == 1);
  CHECK(min(x).item() == 0);
}

TEST_CASE_FIXTURE(Reader, "training.md: optimizers and checkpoints") {
  const std::string path = "run.safetensors";
  // The second run finds the first one's checkpoint.
  std::vector<StateDict> ends;
  for (const uint64_t seed : {1, 2}) {
    manual_seed(seed);
    nn::Sequential net = mlp();
    nn::Loader loader(data, {.batch_size = 4});
    const StateDict start = copy_of(net.state_dict());
#include "training/optimizers_and_schedules.inc"
    CHECK(schedule.steps() == 4);
    CHECK(adamw.lr(1) / adamw.lr(0) == doctest::Approx(1e-2 / 3e-3));
    CHECK_FALSE(identical(net.state_dict(), start));
#include "training/checkpoints.inc"
    ends.push_back(copy_of(net.state_dict()));
  }
  CHECK(identical(ends[1], ends[0]));
}

TEST_CASE_FIXTURE(Reader, "quantization.md: the passes") {
  nn::Sequential net = mlp();
  nn::Sequential other = mlp();
  // These stand in for the training that the block leaves out.
  calibrate(net, quant::presets::lsq_plus(4, 4), samples);
#include "quantization/quantization.inc"
  quant::prepare(other, quant::presets::lsq_plus(4, 4));
  quant::load(other, "net.safetensors");
  CHECK(identical(other(samples), net(samples)));
  CHECK(other.state_dict().at("head.weight").dtype() == DType::Int8);
}

TEST_CASE_FIXTURE(Reader, "quantization.md: three choices") {
  nn::Sequential net = mlp();
#include "quantization/three_choices.inc"
  quant::calibrate(net, [&] { net(samples); });
  quant::convert(net);
  const Grid grid = quant::freeze(net, samples).quantized("body.0.weight").grid;
  CHECK(to_string(grid.format) == "uint4");
  CHECK(grid.zero_points.shape() == Shape{8, 2});
}

TEST_CASE_FIXTURE(Reader, "quantization.md: post-training quantization") {
  nn::Sequential net = mlp();
  nn::Loader loader(data, {.batch_size = 4});
  const Tensor in_float = clone(net(samples));
#include "quantization/post_training_quantization.inc"
  CHECK(net.state_dict().at("head.weight").dtype() == DType::Int8);
  CHECK(close(net(samples), in_float, 0.05));
}

TEST_CASE_FIXTURE(Reader, "quantization.md: config") {
  nn::Sequential block;
  block.add("conv1", nn::Conv2d(2, 2, 1));
  block.add("gate", nn::Sigmoid());
  nn::Sequential net;
  net.add("stem", nn::Conv2d(1, 2, 1));
  net.add("blocks", nn::Sequential(std::move(block), nn::Flatten()));
  net.add("head", nn::Linear(2, 2));
#include "quantization/config.inc"
  quant::prepare(net, config);
  CHECK(fails([&] { net.find("stem.input_quanter"); }, {"is empty"}));
  CHECK(format_at(net, "stem.weight_quanter") == "int4");
  CHECK(format_at(net, "blocks.0.conv1.input_quanter") == "uint4");
  CHECK(format_at(net, "blocks.0.conv1.weight_quanter") == "int2");
  CHECK(format_at(net, "blocks.0.gate.output_stub.quanter") == "uint8");
  CHECK(net.find("head").type_name() == "Linear");
}

TEST_CASE_FIXTURE(Reader, "custom.md: a layer") {
#include "custom/a_layer.inc"
  Block block;
  const Tensor x = reshape(samples, {2, 8, 8, 8});
  calibrate(block, quant::presets::lsq_plus(4, 4), x);
  quant::convert(block);
  CHECK(block.state_dict().at("conv.weight").dtype() == DType::Int8);
  CHECK(block.gain.dtype() == DType::Float32);
  CHECK(identical(quant::freeze(block, x)(x), block(x)));
}

TEST_CASE_FIXTURE(Reader, "custom.md: an op") {
#include "custom/an_op.inc"
#include "custom/an_op_2.inc"
  check_gradients([&] { return arctan(x); }, {x});
  nn::Lambda of_built_in_ops(cube);
  const quant::Model traced = quant::freeze(of_built_in_ops, x);
  CHECK(traced.nodes().back().op == "multiply");
  CHECK(traced(tensor({2})).item() == 8);
  traced.export_onnx("cube.onnx");

  nn::Lambda with_kernel(arctan);
  quant::freeze(with_kernel, x).save("arctan.safetensors");
  const quant::Model loaded = quant::Model::load("arctan.safetensors");
  CHECK(loaded.nodes().size() == 1);
  CHECK(loaded(tensor({1})).item() == doctest::Approx(0.785398));
  CHECK(fails([&] { loaded.export_onnx("arctan.onnx"); }, {"arctan", "cannot be exported"}));
}

TEST_CASE_FIXTURE(Reader, "custom.md: a quantized layer") {
#include "custom/a_quantized_layer.inc"
  Projection layer;
  const Tensor x = slice(samples, 1, 0, 6);
  calibrate(layer, quant::presets::lsq_plus(4, 4), x);
  layer.eval();
  const Tensor trained = clone(layer(x));
  quant::convert(layer);
  const quant::Model model = quant::freeze(layer, x);
  CHECK(identical(model(x), trained));
  CHECK(std::ranges::count(model.kernels(), "uint4 x int4", &quant::KernelInfo::format) == 1);
  CHECK(model.quantized("matrix").grid.scales.shape() == Shape{4});
}

TEST_CASE_FIXTURE(Reader, "custom.md: a mapping") {
#include "custom/a_mapping.inc"
  nn::Sequential net{Positions()};
  const Tensor x = reshape(samples, {-1, 16, 8});
  calibrate(net, config, x);
  quant::convert(net);
  CHECK(to_string(quant::freeze(net, x).quantized("0.table").grid.format) == "int4");
}

TEST_CASE_FIXTURE(Reader, "custom.md: a quanter") {
#include "custom/a_quanter.inc"
  nn::Sequential net = mlp();
  calibrate(net, config, full({2, 64}, -3.5));
  quant::convert(net);
  // Twice the mean magnitude is 7, the highest code.
  CHECK(net.find("body.0.input_quanter").as<quant::FixedGrid>().grid().scales.item() == 1);
}

TEST_CASE_FIXTURE(Reader, "deployment.md and onnx.md") {
  nn::Sequential net = mlp();
  const Tensor& images = samples;
  const Tensor example = slice(images, 0, 0, 1);
  calibrate(net, quant::presets::lsq_plus(4, 4), images);
  {
#include "deployment/deployment.inc"
    CHECK(identical(logits, net(images)));
    CHECK(loaded.metadata.at("classes") == "cat,dog");
  }
#include "onnx/onnx_export.inc"
  CHECK(std::filesystem::file_size("small.onnx") < std::filesystem::file_size("net.onnx"));
}

// On one rank; tests/distributed/ has the same on several.
TEST_CASE_FIXTURE(Reader, "distributed.md: data parallel training") {
  nn::Sequential net = mlp();
  const quant::Config config = quant::presets::lsq_plus(4, 4);
  const Tensor before = clone(net.state_dict().at("head.weight"));
  const auto program = [&] {
#include "distributed/data_parallel_training.inc"
    return 1;
  };
  CHECK(program() == 1);
  CHECK_FALSE(identical(net.state_dict().at("head.weight"), before));
}

TEST_CASE_FIXTURE(Reader, "distributed.md: parallel linear layers") {
#include "distributed/parallel_linear_layers.inc"
  CHECK(net(ones({1, 512})).shape() == Shape{1, 512});
}

namespace {

using namespace stepgrad::detail;
#include "CONTRIBUTING/a_new_op.inc"

TEST_CASE("CONTRIBUTING.md: a new op") {
  const Tensor x = tensor<float>({2, -4}).set_requires_grad();
  const Tensor y = reciprocal(x);
  backward(y, tensor<float>({8, 32}));
  CHECK(identical(y, tensor<float>({0.5F, -0.25F})));
  CHECK(identical(x.grad(), tensor<float>({-2, -2})));
  CHECK(fails([] { reciprocal(arange(2, DType::Int64)); }, {"reciprocal", "int64"}));
}

}  // namespace
