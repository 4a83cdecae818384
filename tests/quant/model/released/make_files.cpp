// Wrote the files in version1/: `make_released_files FOLDER`. Those are never written again, since
// they stand for what users hold. A release that adds ops adds a file of them, and a new format
// version gets a folder of its own.
#include <iostream>

#include "autograd/onnx_ops.hpp"
#include "support/named_op.hpp"
#include "training_run.hpp"

using namespace stepgrad;

namespace {

void write_files(const std::filesystem::path& folder) {
  released::TrainingRun run;
  for (int step = 0; step < 3; ++step) run.step();
  run.checkpoint.save(folder / "checkpoint.safetensors");

  released::TrainingRun resumed;
  resumed.checkpoint.load(folder / "checkpoint.safetensors");
  StateDict expected;
  expected.tensors["next_batch"] = resumed.step();
  expected.merge("next_state", resumed.net.state_dict());

  const Tensor x = expected.tensors["input"] = Generator(5).uniform({4, 1, 4, 4}, -1, 1);
  quant::convert(run.net);
  expected.tensors["output"] = run.net(x);
  expected.tensors["conv_codes"] = run.net.state_dict().at("conv.weight");
  save_safetensors(expected, folder / "expected.safetensors");

  quant::Model model = quant::freeze(run.net, x);
  model.metadata["classes"] = "rock,paper,scissors";
  model.save(folder / "model.safetensors");
}

// Every op that release 0.2 added to version 1.
Tensor with_ops_of_0_2(const Tensor& x) {
  using namespace detail;
  using namespace testing;
  const Tensor codes = fake_quantize(x, {{Encoding::Signed, 4}, per_tensor(), full({}, 0.125)});
  const Tensor token = Generator(6).uniform({1, 2, 4, 4});
  Tensors parts = {interpolate(x, {6, 3}),
                   interpolate(x, {5, 7}, {InterpolationMode::Linear}),
                   hardsigmoid(4 * x) + erf(x) + ceil(3 * x),
                   expand(x, {-1, 3, -1, -1}),
                   expand(token, {x.size(0), 2, 4, 4}),
                   gather(x, 2, tensor<int64_t>({3, 0})),
                   integer_mean(codes, {2, 3}),
                   integer_avg_pool2d(codes, 2, false),
                   integer_adaptive_avg_pool2d(codes, 3)};
  for (Tensor& part : parts) part = flatten(part, 1);
  return concat(parts, 1);
}

void write_files_of_0_2(const std::filesystem::path& folder) {
  const Tensor x = Generator(5).uniform({3, 1, 4, 4}, -1, 1);
  nn::Lambda layer(with_ops_of_0_2);
  quant::freeze(layer, x).save(folder / "model_0_2.safetensors");
  save_safetensors({{{"input", x}, {"output", layer(x)}}}, folder / "expected_0_2.safetensors");
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 2) {
    std::cerr << "usage: make_released_files FOLDER\n";
    return 2;
  }
  write_files(argv[1]);
  write_files_of_0_2(argv[1]);
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
