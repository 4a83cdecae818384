#include "cli/quantize/training_plan.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <set>

#include <stepgrad/autograd/tape.hpp>

#include "cli/given_model.hpp"
#include "cli/inspect.hpp"
#include "cli/quantize/pace.hpp"
#include "core/fail.hpp"
#include "data/checksum.hpp"
#include "data/for_model/shapes.hpp"

using namespace stepgrad;

namespace commands {
namespace {

// The same text for the same graph and tensors, whichever file they came from.
std::string fingerprint(const quant::Model& model) {
  std::set<std::string> seen = {""};
  for (const quant::ValueInfo& input : model.inputs()) seen.insert(input.name);
  std::string graph;
  Tensors parts;
  for (const quant::NodeInfo& node : model.nodes()) {
    graph += fmt::format("{} {}", node.op, node.inputs);
    for (const auto& entry : node.attributes)
      graph +=
          std::visit([](const auto& value) { return fmt::format(" {}", value); }, entry.second);
    for (const std::string& input : node.inputs) {
      if (seen.insert(input).second) parts.push_back(model.tensor(input));
    }
    seen.insert(node.output);
  }
  parts.push_back(tensor(std::vector<uint8_t>(graph.begin(), graph.end())));
  return fmt::format("one with checksum {:016x}", datasets::checksum(parts));
}

std::map<std::string, std::string> settings_of(const QuantizeOptions& options,
                                               const quant::Model& float_model,
                                               const datasets::ModelData& data) {
  std::map<std::string, std::string> settings = {
      {"the model", fingerprint(float_model)},
      {"--data", data.fingerprint},
      {"--weight-bits", std::to_string(options.widths.weight)},
      {"--act-bits", std::to_string(options.widths.input)}};
  std::vector<std::string> exceptions;
  exceptions.reserve(options.layer_bits.size());
  for (const LayerBits& flag : options.layer_bits) exceptions.push_back(flag_text(flag));
  if (options.max_bytes > 0) settings["--max-bytes"] = std::to_string(options.max_bytes);
  if (!exceptions.empty()) settings["--layer-bits"] = fmt::format("{}", fmt::join(exceptions, " "));
  return settings;
}

}  // namespace

int64_t fitting_batch_size(quant::GraphLayer& net) {
  // Backward keeps some 8 bytes for each value that a product reads or gives.
  constexpr int64_t kValues = int64_t{1} << 27;
  int64_t values = datasets::sample_size(net.inputs()) + datasets::sample_size(net.outputs());
  std::vector<nn::HookHandle> hooks;
  for (const std::string& path : net.products()) {
    hooks.push_back(net.find(path).add_hook([&](nn::Layer&, const Tensors& in, Tensors& out) {
      values += in[0].numel() + out[0].numel();
    }));
  }
  const NoGrad unrecorded;
  net(zero_inputs(net));
  for (const nn::HookHandle& hook : hooks) hook.remove();
  const auto fitting = static_cast<uint64_t>(std::clamp<int64_t>(kValues / values, 1, 32));
  return static_cast<int64_t>(std::bit_floor(fitting));
}

int bits_for_rate(const QuantizeOptions& options, const WidthTable& widths,
                  const quant::Model& float_model) {
  if (options.max_bytes == 0) return widths.narrowest();
  const auto in_float = static_cast<double>(Totals(float_model.kernels()).weight_bytes);
  const double mean_bits = 32 * static_cast<double>(options.max_bytes) / in_float;
  return static_cast<int>(std::clamp<double>(std::round(mean_bits), 2, widths.narrowest()));
}

train::Options training_plan(const QuantizeOptions& options, const quant::Model& float_model,
                             const datasets::ModelData& data, int64_t default_batch_size,
                             int rate_bits) {
  train::Options plan = options.training;
  if (plan.batch_size == 0) plan.batch_size = default_batch_size;
  if (plan.lr == 0) plan.lr = default_rate(rate_bits);
  if (options.trains() && data.train.samples->size() < 2) {
    throw Error(
        "training needs at least 2 samples, as one is set aside to judge it; leave out --epochs "
        "and --max-steps");
  }
  // The float model is what training should come back to, and decay would pull away from it.
  plan.weight_decay = 0;
  if (!plan.augmentation.kinds.empty()) {
    if (!data.channel_axis) {
      detail::fail("--augment",
                   "it needs a model whose one input is images, [N, C, H, W] or [N, H, W, C], but "
                   "this one takes {}; leave the flag out",
                   data.inputs.size() == 1 ? to_string(data.inputs[0].shape)
                                           : fmt::format("{} inputs", data.inputs.size()));
    }
    // A target for each pixel would have to move with its image.
    if (data.train.targets == datasets::Targets::Reals &&
        float_model.outputs()[0].shape.size() > 2) {
      detail::fail("--augment",
                   "it would move the images but not their targets, which are {}; leave the flag "
                   "out",
                   to_string(float_model.outputs()[0].shape));
    }
    plan.augmentation.channel_axis = *data.channel_axis;
    plan.augmentation.blank = data.stored_zero;
  }
  plan.settings = settings_of(options, float_model, data);
  return plan;
}

}  // namespace commands
