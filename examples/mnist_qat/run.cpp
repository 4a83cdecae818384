// From the flags to the files in --out.
#include <fmt/format.h>

#include <numeric>
#include <optional>

#include "cli/float_note.hpp"
#include "mnist_qat/settings.hpp"
#include "models.hpp"
#include "recipe.hpp"
#include "train/divergence.hpp"
#include "train/metrics.hpp"
#include "train/output_folder.hpp"
#include "train/report_page.hpp"
#include "training_data.hpp"

using namespace stepgrad;

namespace {

quant::Config config_of(const Settings& settings) {
  const quant::Offset offset = settings.offset == "none"   ? quant::Offset::None
                               : settings.offset == "real" ? quant::Offset::Real
                                                           : quant::Offset::ZeroPoint;
  return models::recipe(settings.model, settings.weight_bits, settings.act_bits, offset);
}

// With the flags that a resumed run must repeat. The data may move between runs, but not change.
train::Options training_options(const Settings& settings, const datasets::Samples& samples) {
  train::Options options = settings.training;
  options.settings = {{"--data", samples.fingerprint()},
                      {"--model", settings.model},
                      {"--activation", settings.activation}};
  if (settings.sync_batch_norm) options.settings["--sync-batch-norm"] = "set";
  if (settings.in_float) {
    options.settings["--float"] = "set";
  } else {
    options.settings["--weight-bits"] = std::to_string(settings.weight_bits);
    options.settings["--act-bits"] = std::to_string(settings.act_bits);
    options.settings["--offset"] = settings.offset;
  }
  return options;
}

int64_t bytes_in_float(const nn::Layer& net) {
  int64_t bytes = 0;
  for (const auto& entry : net.state_dict().tensors)
    bytes += entry.second.numel() * static_cast<int64_t>(size_of(entry.second.dtype()));
  return bytes;
}

}  // namespace

void run(const Settings& settings) {
  distributed::init();
  const int ranks = distributed::size();
  const bool leads = distributed::rank() == 0;
  set_num_threads(settings.threads);
  const datasets::Dataset data = training_data(settings.data, settings.data_options);
  const std::filesystem::path out = settings.training.out;
  std::optional<train::OutputFolder> folder;
  if (leads) folder.emplace(out);
  manual_seed(settings.training.seed);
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
  const train::History history = train::fit(*net, data.train.dataset(), train::classification,
                                            training_options(settings, data.train));
  if (!leads) return;
  const train::Metrics exchange = train::exchange_metrics(*net, history);

  const distributed::Alone alone;
  net->eval();
  const Tensor example = (*data.test.loader({.batch_size = 128}).begin()).input;
  std::vector<int64_t> trained;
  quant::Report report;
  quant::Model frozen = train::unless_diverged(history.steps(), [&] {
    train::expect_finite("the sum of the logits", sum((*net)(example)).item());
    trained = data.test.predict(*net);
    if (!settings.in_float) {
      report = quant::report(*net, example);
      quant::convert(*net);
    }
    return quant::freeze(*net, example);
  });
  const std::filesystem::path path = out / train::kModelFile;
  frozen.metadata = data.metadata;
  train::write_result([&] { frozen.save(path); });

  const quant::Model saved = quant::Model::load(path);
  train::write_result([&] { saved.export_onnx(out / train::kOnnxFile); });
  const std::vector<int64_t> read_back = data.test.predict(saved);
  const double trained_accuracy = data.test.accuracy(trained);
  const double accuracy = data.test.accuracy(read_back);
  const int64_t agreement = std::transform_reduce(trained.begin(), trained.end(), read_back.begin(),
                                                  int64_t{0}, std::plus(), std::equal_to());
  const auto bytes = static_cast<int64_t>(std::filesystem::file_size(path));

  const detail::TextRows results = {
      {"accuracy as trained", fmt::format("{:.2f}%", trained_accuracy)},
      {"accuracy read back", fmt::format("{:.2f}%, the same answer for {} of {} test images",
                                         accuracy, agreement, data.test.size())},
      {"model file",
       fmt::format("{}, {} bytes against {} in float ({:.1f}x)", path.string(), bytes, float_bytes,
                   static_cast<double>(float_bytes) / static_cast<double>(bytes))}};
  train::Metrics metrics = {{"accuracy", fmt::format("{:.4f}", accuracy)},
                            {"qat_accuracy", fmt::format("{:.4f}", trained_accuracy)},
                            {"agreement", std::to_string(agreement)},
                            {"train_samples", std::to_string(data.train.size())},
                            {"test_samples", std::to_string(data.test.size())},
                            {"steps", std::to_string(history.steps())},
                            {"step_ms", fmt::format("{:.4f}", train::median(history.milliseconds))},
                            {"model_bytes", std::to_string(bytes)},
                            {"float_bytes", std::to_string(float_bytes)}};
  metrics.insert(metrics.end(), exchange.begin(), exchange.end());
  const train::Summary summary{title, results, settings.training.sample_noun};
  train::write_result([&] {
    write_file(out / train::kReportFile, train::report_page(summary, history, report));
    write_file(out / train::kMetricsFile, train::to_json(metrics));
  });
  fmt::print("{}", detail::text_table(results, {detail::Align::Left, detail::Align::Left}));
  std::fflush(stdout);
  note_float_products(saved);
  train::warn_at_chance(data.test.labels.to_vector<int64_t>(), accuracy, history);
}
