// From the flags to the files in --out.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <optional>

#include "cli/float_note.hpp"
#include "mnist_qat/divergence.hpp"
#include "mnist_qat/output_folder.hpp"
#include "mnist_qat/report_page.hpp"
#include "mnist_qat/training.hpp"
#include "models.hpp"
#include "recipe.hpp"
#include "training_data.hpp"

using namespace stepgrad;

namespace {

quant::Config config_of(const Settings& settings) {
  const quant::Offset offset = settings.offset == "none"   ? quant::Offset::None
                               : settings.offset == "real" ? quant::Offset::Real
                                                           : quant::Offset::ZeroPoint;
  return models::recipe(settings.model, settings.weight_bits, settings.act_bits, offset);
}

// The training is in the checkpoint by now, so a full disk need not cost it.
void write_result(const std::function<void()>& write) try { write(); } catch (const Error& error) {
  throw Error(fmt::format(
      "{}; the checkpoint is saved, so --resume will write the results without training again",
      error.what()));
}

int64_t bytes_in_float(const nn::Layer& net) {
  int64_t bytes = 0;
  for (const auto& entry : net.state_dict().tensors)
    bytes += entry.second.numel() * static_cast<int64_t>(size_of(entry.second.dtype()));
  return bytes;
}

float median(std::vector<float> values) {
  std::ranges::sort(values);
  return (values[values.size() / 2] + values[(values.size() - 1) / 2]) / 2;
}

// What metrics.json says besides when several ranks have trained.
std::string exchange_metrics(const nn::Layer& net, const History& history,
                             const Settings& settings) {
  if (distributed::size() == 1 || history.exchange_milliseconds.empty()) return "";
  int64_t floats = 0;
  for (const Tensor& parameter : net.parameters())
    floats += parameter.numel() + 1;  // And its flag.
  for (const auto& [name, values] : net.named_buffers()) {
    if (!settings.sync_batch_norm && name.find(".running_") != std::string::npos)
      floats += values.numel();
  }
  return fmt::format(
      ",\n  \"ranks\": {},\n  \"all_reduce_bytes\": {},\n  \"all_reduce_ms\": {:.4f}",
      distributed::size(), floats * sizeof(float), median(history.exchange_milliseconds));
}

}  // namespace

void run(const Settings& settings) {
  distributed::init();
  const int ranks = distributed::size();
  const bool leads = distributed::rank() == 0;
  set_num_threads(settings.threads);
  const datasets::Dataset data = training_data(settings.data, settings.data_options);
  std::optional<OutputFolder> folder;
  if (leads) folder.emplace(settings);
  manual_seed(settings.seed);
  const models::Options shape{data.train.image_size(), std::ssize(data.classes),
                              settings.activation == "swish" ? swish : relu, data.train.channels()};
  const std::shared_ptr<nn::Layer> net = models::make(settings.model, shape);
  const int64_t float_bytes = bytes_in_float(*net);
  if (!settings.in_float) quant::prepare(*net, config_of(settings));
  nn::make_data_parallel(*net, {.synchronize_batch_norm = settings.sync_batch_norm});

  const std::string title =
      settings.model + (settings.in_float
                            ? " in float"
                            : fmt::format(" with {}-bit weights and {}-bit activations",
                                          settings.weight_bits, settings.act_bits));
  if (leads) {
    fmt::print(stderr, "Training {} on {} images, with {}{} thread{}.\n", title, data.train.size(),
               ranks == 1 ? "" : fmt::format("{} ranks of ", ranks), num_threads(),
               num_threads() == 1 ? "" : "s");
  }
  const History history = train(*net, data.train, settings);
  if (!leads) return;
  const std::string exchange = exchange_metrics(*net, history, settings);

  const distributed::Alone alone;
  net->eval();
  const Tensor example = (*data.test.loader({.batch_size = 128}).begin()).input;
  std::vector<int64_t> trained;
  quant::Report report;
  quant::Model frozen = unless_diverged(history.steps(), [&] {
    expect_finite("the sum of the logits", sum((*net)(example)).item());
    trained = data.test.predict(*net);
    if (!settings.in_float) {
      report = quant::report(*net, example);
      quant::convert(*net);
    }
    return quant::freeze(*net, example);
  });
  const std::filesystem::path path = settings.output("model.safetensors");
  frozen.metadata = data.metadata;
  write_result([&] { frozen.save(path); });

  const quant::Model saved = quant::Model::load(path);
  write_result([&] { saved.export_onnx(settings.output("model.onnx")); });
  const std::vector<int64_t> read_back = data.test.predict(saved);
  const int64_t agreement = std::transform_reduce(trained.begin(), trained.end(), read_back.begin(),
                                                  int64_t{0}, std::plus(), std::equal_to());
  const auto bytes = static_cast<int64_t>(std::filesystem::file_size(path));

  const std::vector<std::pair<std::string, std::string>> results = {
      {"accuracy as trained", fmt::format("{:.2f}%", data.test.accuracy(trained))},
      {"accuracy read back",
       fmt::format("{:.2f}%, the same answer for {} of {} test images",
                   data.test.accuracy(read_back), agreement, data.test.size())},
      {"model file",
       fmt::format("{}, {} bytes against {} in float ({:.1f}x)", path.string(), bytes, float_bytes,
                   static_cast<double>(float_bytes) / static_cast<double>(bytes))}};
  const std::string metrics = fmt::format(
      "{{\n  \"accuracy\": {:.4f},\n  \"qat_accuracy\": {:.4f},\n  \"agreement\": {},\n"
      "  \"train_samples\": {},\n  \"test_samples\": {},\n  \"steps\": {},\n  "
      "\"step_ms\": {:.4f},\n"
      "  \"model_bytes\": {},\n  \"float_bytes\": {}{}\n}}\n",
      data.test.accuracy(read_back), data.test.accuracy(trained), agreement, data.train.size(),
      data.test.size(), history.steps(), median(history.milliseconds), bytes, float_bytes,
      exchange);
  write_result([&] {
    write_file(settings.output("report.html"), report_page(title, results, history, report));
    write_file(settings.output("metrics.json"), metrics);
  });
  for (const auto& [name, value] : results) fmt::print("{:21}{}\n", name, value);
  std::fflush(stdout);
  note_float_products(saved);
  warn_at_chance(data.test, read_back, history);
}
