#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "cli/commands.hpp"
#include "data/text.hpp"

using namespace stepgrad;
using datasets::printable;

namespace commands {
namespace {

void print_values(const char* role, const std::vector<quant::ValueInfo>& values) {
  for (const auto& [name, dtype, shape] : values)
    fmt::print("{:9} {}: {} {}\n", role, printable(name), to_string(dtype), to_string(shape));
}

void print_kernels(const std::vector<quant::KernelInfo>& kernels) {
  const auto count = [](int64_t value) { return value > 0 ? std::to_string(value) : ""; };
  std::vector<std::array<std::string, 5>> rows = {{"layer", "format", "bytes", "MACs", "kernel"}};
  for (const quant::KernelInfo& k : kernels) {
    rows.push_back({printable(k.layer), k.format, count(k.bytes), count(k.multiply_accumulates),
                    printable(k.kernel) + (k.in_float ? " *" : "")});
  }
  std::array<size_t, 4> width{};
  for (const auto& row : rows) {
    for (size_t i = 0; i < width.size(); ++i) width[i] = std::max(width[i], row[i].size());
  }
  for (const auto& row : rows) {
    fmt::print("{:{}}  {:{}}  {:>{}}  {:>{}}  {}\n", row[0], width[0], row[1], width[1], row[2],
               width[2], row[3], width[3], row[4]);
  }
}

}  // namespace

void inspect(const Model& model) {
  print_values("input", model.inputs());
  print_values("output", model.outputs());
  for (const auto& [name, text] : model.metadata)
    fmt::print("metadata  {}: {}\n", printable(name), printable(text));
  fmt::print("\n");
  const std::vector<quant::KernelInfo> kernels = model.kernels();
  print_kernels(kernels);

  int64_t bytes = 0;
  int64_t work = 0;
  int64_t float_work = 0;
  for (const quant::KernelInfo& kernel : kernels) {
    bytes += kernel.bytes;
    work += kernel.multiply_accumulates;
    if (kernel.in_float) float_work += kernel.multiply_accumulates;
  }
  fmt::print("\nweights               {} bytes\n", bytes);
  fmt::print("multiply-accumulates  {} per sample\n", work);
  fmt::print("in float (*)          {} of {} kernels, {} multiply-accumulates\n",
             std::ranges::count(kernels, true, &quant::KernelInfo::in_float), kernels.size(),
             float_work);
  fmt::print("peak activations      {} bytes per sample\n", model.peak_activation_bytes());
}

}  // namespace commands
