// For deployment.py: counts the test images whose logits differ in any bit between the trained
// model, the converted one and the engine, at two batch sizes and thread counts.
#include <fmt/format.h>

#include <algorithm>

#include "logits.hpp"
#include "recipe.hpp"

using namespace stepgrad;

namespace {

void compare(const std::filesystem::path& folder, const std::filesystem::path& data) {
  const datasets::Samples digits = datasets::read(data).test;
  const quant::Model engine = quant::Model::load(folder / "model.safetensors");
  const int64_t classes = engine.outputs()[0].shape[1];
  const StateDict checkpoint = load_safetensors(folder / "checkpoint.safetensors");
  const auto flags = checkpoint.under("settings").metadata;
  const std::string& name = flags.at("--model");
  const auto net = models::make(name, {digits.image_size(), classes});
  quant::prepare(*net, models::recipe(name, std::stoi(flags.at("--weight-bits")),
                                      std::stoi(flags.at("--act-bits"))));
  net->load_state_dict(checkpoint.under("model"));
  net->eval();

  std::vector<std::vector<float>> runs;
  const auto run_both_ways = [&](auto& model) {
    runs.push_back(logits(model, digits, 128, 1).to_vector());
    // 37 leaves a short last batch, and does not split evenly among threads.
    runs.push_back(logits(model, digits, 37, 2).to_vector());
  };
  run_both_ways(*net);
  quant::convert(*net);
  run_both_ways(*net);
  run_both_ways(engine);

  int64_t differing = 0;
  for (int64_t first = 0; first < digits.size() * classes; first += classes) {
    differing += std::ranges::any_of(runs, [&](const std::vector<float>& run) {
      return !std::ranges::equal(std::as_bytes(std::span(run).subspan(first, classes)),
                                 std::as_bytes(std::span(runs[0]).subspan(first, classes)));
    });
  }
  fmt::print("{}\n", differing);
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 3) {
    fmt::print(stderr, "usage: same_logits OUT_FOLDER_OF_MNIST_QAT DATA_FOLDER\n");
    return 2;
  }
  compare(argv[1], argv[2]);
} catch (const std::exception& error) {
  fmt::print(stderr, "error: {}\n", error.what());
  return 1;
}
