// c_driver FOLDER SEED...: writes FOLDER/SEED/model.c of a random network, with its test vector.
#include <fmt/format.h>

#include "quant/c/generated/device_net.hpp"

int main(int argc, char** argv) {
  for (int i = 2; i < argc; ++i) {
    const std::filesystem::path folder = std::filesystem::path(argv[1]) / argv[i];
    std::filesystem::create_directories(folder);
    const auto [model, inputs] = stepgrad::testing::random_device_model(std::stoull(argv[i]));
    for (const auto& step : model.export_c(folder / "model.c", {.test_inputs = inputs}).steps)
      fmt::print("{} | {}\n", step.kernel, step.form);
  }
}
