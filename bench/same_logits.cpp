// For deployment.py: counts the test images whose logits differ in any bit between the trained
// model, the converted one and the engine, at two batch sizes and thread counts.
#include <fmt/core.h>

#include <algorithm>

#include "datasets/dataset.hpp"
#include "recipe.hpp"

using namespace stepgrad;

namespace {

struct Way {
  int64_t batch_size;
  int threads;
};
// 37 leaves a short last batch, and does not split evenly among threads.
constexpr Way kWays[] = {{128, 1}, {37, 2}};

template <class Model>
std::vector<float> logits(Model& model, const datasets::Samples& digits, Way way) {
  const NoGrad unrecorded;
  set_num_threads(way.threads);
  std::vector<float> all;
  for (const nn::Example& batch : digits.loader({.batch_size = way.batch_size})) {
    const std::vector<float> values = model(batch.input).to_vector();
    all.insert(all.end(), values.begin(), values.end());
  }
  return all;
}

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
  for (const Way way : kWays) runs.push_back(logits(*net, digits, way));
  quant::convert(*net);
  for (const Way way : kWays) runs.push_back(logits(*net, digits, way));
  for (const Way way : kWays) runs.push_back(logits(engine, digits, way));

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
