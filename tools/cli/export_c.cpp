// `stepgrad export --output NAME.c`.
#include <fmt/format.h>

#include <algorithm>

#include <stepgrad/autograd/math.hpp>
#include <stepgrad/autograd/shape.hpp>
#include <stepgrad/core/random.hpp>

#include "cli/commands.hpp"

using namespace stepgrad;

namespace commands {
namespace {

// Spread over the grid of the first quantizer, and a little beyond its ends.
Tensor made_up_inputs(const Model& model, int64_t count) {
  Shape shape = model.inputs()[0].shape;
  shape[0] = count;
  const auto& nodes = model.nodes();
  const auto first = std::ranges::find(nodes, "fake_quantize", &quant::NodeInfo::op);
  if (first == nodes.end()) return Generator().normal(shape);
  const Grid grid = model.quantized(first->output).grid;
  const float zero = grid.zero_points.defined() ? cast(grid.zero_points, DType::Float32).item() : 0;
  return Generator().uniform(shape, grid.format.lowest() - zero - 1,
                             grid.format.highest() - zero + 1) *
         grid.scales.item();
}

Tensor test_inputs(const GivenModel& model, const CExportOptions& options) {
  if (options.request.data.empty()) return made_up_inputs(model.frozen(), options.test_samples);
  const datasets::ModelData data = datasets::read_inputs_for(model.interface(), options.request);
  for (const std::string& note : data.notes) fmt::print(stderr, "{}\n", note);
  nn::Loader loader(data.test.samples, {.batch_size = options.test_samples});
  return data.arguments((*loader.begin()).input)[0];
}

}  // namespace

void export_c(const GivenModel& given, const std::string& path, const CExportOptions& options) {
  const Model model = given.frozen();
  quant::COptions chosen{.prefix = options.prefix};
  if (options.test_samples > 0) {
    // A model that cannot be exported says why before its data is read.
    static_cast<void>(model.c_info());
    chosen.test_inputs = test_inputs(given, options);
  }
  const quant::CInfo info = model.export_c(path, chosen);
  fmt::print(
      "flash  {} bytes of data, plus the code\n"
      "RAM    {} bytes of arena, plus the input's codes, the sums and the stack\n",
      info.flash_data_bytes, info.arena_bytes);
}

}  // namespace commands
