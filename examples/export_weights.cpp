// An exporter of your own, on the read-only view: each product's codes and grids as .npy files.
#include <fmt/format.h>

#include <algorithm>

#include <stepgrad/core/npy.hpp>
#include <stepgrad/stepgrad.hpp>

using namespace stepgrad;

namespace {

// The node that quantized a value, or null.
const quant::NodeInfo* quantizer(const quant::Model& model, const std::string& value) {
  const quant::NodeInfo* node = model.producer(value);
  return node && (node->op == "fake_quantize" || node->op == "dequantize") ? node : nullptr;
}

void write(const quant::QuantizedTensor& found, std::string name,
           const std::filesystem::path& folder) {
  const auto& [codes, grid] = found;
  fmt::print("{:28} {} {}\n", name, to_string(grid.format), to_string(grid.granularity));
  // Names come from the model file, and must not lead out of the folder.
  std::ranges::replace(name, '/', '_');
  const auto save = [&](const char* part, const Tensor& values) {
    if (values.defined()) save_npy(values, folder / fmt::format("{}.{}.npy", name, part));
  };
  // NumPy has no 8-bit floats.
  const auto plain = [&](const Tensor& values) {
    return values.defined() && !found.grid.format.is_integer() ? cast(values, DType::Float32)
                                                               : values;
  };
  save("codes", plain(codes));
  save("scales", grid.scales);
  save("zero_points", plain(grid.zero_points));
  save("offsets", grid.offsets);
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 3) {
    fmt::print(stderr, "usage: export_weights MODEL FOLDER\n");
    return 2;
  }
  const quant::Model model = quant::Model::load(argv[1]);
  std::filesystem::create_directories(argv[2]);
  for (const quant::NodeInfo& node : model.nodes()) {
    if (node.op != "conv2d" && node.op != "conv_transpose2d" && node.op != "linear") continue;
    if (const auto* input = quantizer(model, node.inputs[0]))
      write(model.quantized(input->output), node.layer + ".input", argv[2]);
    if (const auto* weight = quantizer(model, node.inputs[1]))
      write(model.quantized(weight->output), weight->inputs[0], argv[2]);
  }
} catch (const std::exception& error) {
  fmt::print(stderr, "error: {}\n", error.what());
  return 1;
}
