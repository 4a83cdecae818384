// For inference.py: saves a network for the engine, from PyTorch's weights or from its ONNX file.
#include <fmt/format.h>

#include "networks/workload.hpp"

using namespace stepgrad;

int main(int argc, char** argv) try {
  if (argc != 5) {
    fmt::print(stderr, "usage: make_model MODEL BITS|float WEIGHTS.safetensors|FLOAT.onnx OUT\n");
    return 2;
  }
  const networks::Width width = networks::parse_width(argv[2]);
  const networks::Workload workload(argv[1]);
  const std::filesystem::path source = argv[3];
  const std::shared_ptr<nn::Layer> net = source.extension() == ".onnx"
                                             ? workload.imported(width, source)
                                             : workload.written(width, source);
  net->eval();
  if (width) quant::convert(*net);
  quant::freeze(*net, workload.example()).save(argv[4]);
} catch (const std::exception& error) {
  fmt::print(stderr, "error: {}\n", error.what());
  return 1;
}
