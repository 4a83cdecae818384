#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "cli/inspect.hpp"

using namespace stepgrad;
using Json = nlohmann::ordered_json;

namespace commands {
namespace {

Json values_json(const std::vector<quant::ValueInfo>& values) {
  Json list = Json::array();
  for (const quant::ValueInfo& value : values)
    list.push_back(
        {{"name", value.name}, {"dtype", to_string(value.dtype)}, {"shape", value.shape}});
  return list;
}

Json kernels_json(const std::vector<quant::KernelInfo>& kernels) {
  Json list = Json::array();
  for (const quant::KernelInfo& kernel : kernels) {
    list.push_back({{"layer", kernel.layer},
                    {"kernel", kernel.kernel},
                    {"format", kernel.format},
                    {"bytes", kernel.bytes},
                    {"multiply_accumulates", kernel.multiply_accumulates},
                    {"in_float", kernel.in_float}});
  }
  return list;
}

Json c_json(const quant::Model& model) {
  const GeneratedC c(model);
  if (!c.info) return {{"refusal", c.refusal}};
  Json steps = Json::array();
  for (const quant::CStepInfo& step : c.info->steps) {
    steps.push_back({{"layer", step.layer},
                     {"kernel", step.kernel},
                     {"form", step.form},
                     {"flash_data_bytes", step.flash_data_bytes}});
  }
  return {{"flash_data_bytes", c.info->flash_data_bytes},
          {"arena_bytes", c.info->arena_bytes},
          {"steps", steps}};
}

}  // namespace

void inspect_json(const quant::Model& model) {
  const std::vector<quant::KernelInfo> kernels = model.kernels();
  const Totals totals(kernels);
  const Json all = {{"inputs", values_json(model.inputs())},
                    {"outputs", values_json(model.outputs())},
                    {"metadata", Json::object_t(model.metadata.begin(), model.metadata.end())},
                    {"kernels", kernels_json(kernels)},
                    {"totals",
                     {{"weight_bytes", totals.weight_bytes},
                      {"multiply_accumulates", totals.multiply_accumulates},
                      {"kernel_count", kernels.size()},
                      {"float_kernel_count", totals.float_kernels},
                      {"float_multiply_accumulates", totals.float_multiply_accumulates},
                      {"peak_activation_bytes", model.peak_activation_bytes()}}},
                    {"c", c_json(model)}};
  // In ASCII, so that no name can steer a terminal. Bytes that are not UTF-8 become U+FFFD.
  constexpr bool kAsciiOnly = true;
  fmt::print("{}\n", all.dump(2, ' ', kAsciiOnly, Json::error_handler_t::replace));
}

}  // namespace commands
