#include "cli/inspect.hpp"

#include <fmt/format.h>

#include <stepgrad/core/error.hpp>

#include "cli/commands.hpp"
#include "core/text_table.hpp"
#include "data/text.hpp"

using namespace stepgrad;
using datasets::printable;
using detail::text_table;
using detail::TextRows;
using enum detail::Align;

namespace commands {
namespace {

std::string interface_table(const Model& model) {
  TextRows rows;
  const auto add = [&](const char* role, const std::vector<quant::ValueInfo>& values) {
    for (const auto& [name, dtype, shape] : values)
      rows.push_back(
          {role, fmt::format("{}: {} {}", printable(name), to_string(dtype), to_string(shape))});
  };
  add("input", model.inputs());
  add("output", model.outputs());
  for (const auto& [name, text] : model.metadata)
    rows.push_back({"metadata", printable(name) + ": " + printable(text)});
  return text_table(rows, {Left, Left});
}

std::string kernel_table(const std::vector<quant::KernelInfo>& kernels) {
  const auto count = [](int64_t value) { return value > 0 ? std::to_string(value) : ""; };
  TextRows rows = {{"layer", "format", "bytes", "MACs", "kernel"}};
  for (const quant::KernelInfo& k : kernels) {
    rows.push_back({printable(k.layer), k.format, count(k.bytes), count(k.multiply_accumulates),
                    printable(k.kernel) + (k.in_float ? " *" : "")});
  }
  return text_table(rows, {Left, Left, Right, Right, Left});
}

std::string totals_table(const std::vector<quant::KernelInfo>& kernels, int64_t peak_bytes) {
  const Totals totals(kernels);
  const TextRows rows = {
      {"weights", fmt::format("{} bytes", totals.weight_bytes)},
      {"multiply-accumulates", fmt::format("{} per sample", totals.multiply_accumulates)},
      {"in float (*)",
       fmt::format("{} of {} kernels, {} multiply-accumulates", totals.float_kernels,
                   kernels.size(), totals.float_multiply_accumulates)},
      {"peak activations", fmt::format("{} bytes per sample", peak_bytes)}};
  return text_table(rows, {Left, Left});
}

std::string c_tables(const Model& model) {
  const GeneratedC c(model);
  if (!c.info) return fmt::format("no generated C: {}\n", printable(c.refusal));
  TextRows rows = {{"in generated C", "kernel", "form", "flash"}};
  for (const quant::CStepInfo& step : c.info->steps)
    rows.push_back(
        {printable(step.layer), step.kernel, step.form, std::to_string(step.flash_data_bytes)});
  const TextRows totals = {{"flash for data", fmt::format("{} bytes", c.info->flash_data_bytes)},
                           {"RAM for the arena", fmt::format("{} bytes", c.info->arena_bytes)}};
  return text_table(rows, {Left, Left, Left, Right}) + "\n" + text_table(totals, {Left, Left});
}

}  // namespace

GeneratedC::GeneratedC(const Model& model) {
  try {
    info = model.c_info();
  } catch (const Error& error) {
    refusal = error.what();
  }
}

Totals::Totals(const std::vector<quant::KernelInfo>& kernels) {
  for (const quant::KernelInfo& kernel : kernels) {
    weight_bytes += kernel.bytes;
    multiply_accumulates += kernel.multiply_accumulates;
    if (!kernel.in_float) continue;
    ++float_kernels;
    float_multiply_accumulates += kernel.multiply_accumulates;
  }
}

void inspect(const Model& model) {
  const std::vector<quant::KernelInfo> kernels = model.kernels();
  fmt::print("{}\n{}\n{}\n{}", interface_table(model), kernel_table(kernels),
             totals_table(kernels, model.peak_activation_bytes()), c_tables(model));
}

}  // namespace commands
