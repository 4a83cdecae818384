// From the flags to the files in --out.
#include <fmt/format.h>

#include <optional>

#include "cli/float_note.hpp"
#include "data/labels.hpp"
#include "data/text.hpp"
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

constexpr const char* kMeasure = "accuracy, %";

quant::Config config_of(const Settings& settings) {
  const quant::Offset offset = settings.offset == "none"   ? quant::Offset::None
                               : settings.offset == "real" ? quant::Offset::Real
                                                           : quant::Offset::ZeroPoint;
  return models::recipe(settings.model, settings.weight_bits, settings.act_bits, offset);
}

// With the flags that a resumed run must repeat. The data may move between runs, but not change.
train::Options training_options(const Settings& settings, const datasets::Dataset& data) {
  train::Options options = settings.training;
  options.test = {kMeasure,
                  [&data](nn::Layer& net) { return data.test.accuracy(data.test.predict(net)); }};
  options.settings = {{"--data", data.train.fingerprint()},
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
  const bool leads = distributed::rank() == 0;
  set_num_threads(settings.threads);
  const datasets::Dataset data = training_data(settings.data, settings.data_options);
  std::optional<train::OutputFolder> folder;
  if (leads) folder.emplace(settings.training.out);
  manual_seed(settings.training.seed);
  const models::Options shape{data.train.image_size(), std::ssize(data.classes),
                              settings.activation == "swish" ? swish : relu, data.train.channels()};
  const std::shared_ptr<nn::Layer> net = models::make(settings.model, shape);
  const int64_t float_bytes = bytes_in_float(*net);
  if (!settings.in_float) {
    quant::prepare(*net, config_of(settings));
    // A checkpoint brings its own grid, and says whether that is frozen.
    models::fix_input_to_bytes(net->find(models::outer_layers(settings.model).first));
  }
  nn::make_data_parallel(*net, {.synchronize_batch_norm = settings.sync_batch_norm});

  const std::string title =
      settings.model + (settings.in_float
                            ? " in float"
                            : fmt::format(" with {}-bit weights and {}-bit activations",
                                          settings.weight_bits, settings.act_bits));
  if (leads)
    fmt::print(stderr, "Training {} on {} images, with {}.\n", title, data.train.size(),
               train::workers());
  const train::History history = train::fit(
      *net, data.train.dataset(), train::classification(models::label_smoothing(settings.model)),
      training_options(settings, data));
  if (!leads) return;
  folder->note_checkpoint();
  const train::Metrics exchange = train::exchange_metrics(*net, history);

  const distributed::Alone alone;
  net->eval();
  const Tensor example = (*data.test.loader({.batch_size = 128}).begin()).input;
  std::vector<int64_t> trained;
  quant::Report report;
  train::LayerCosts costs;
  quant::Model frozen = train::unless_diverged(history.steps(), [&] {
    train::expect_finite("the sum of the logits", sum((*net)(example)).item());
    trained = data.test.predict(*net);
    if (!settings.in_float) {
      report = quant::report(*net, example);
      costs = train::measure_costs(*net, train::Baseline::AsTrained,
                                   {.samples = data.test.dataset(), .classifier = true});
      quant::convert(*net);
    }
    return quant::freeze(*net, example);
  });
  frozen.metadata = data.metadata;
  const quant::Model saved = folder->write_model(frozen);
  const std::vector<int64_t> read_back = data.test.predict(saved);
  const double trained_accuracy = data.test.accuracy(trained);
  const double accuracy = data.test.accuracy(read_back);
  const int64_t agreement = datasets::count_alike(trained, read_back);
  const int64_t bytes = folder->model_bytes();

  const detail::TextRows results = {
      {"accuracy as trained", fmt::format("{:.2f}%", trained_accuracy)},
      {"accuracy read back", fmt::format("{:.2f}%, the same answer for {} of {} test images",
                                         accuracy, agreement, data.test.size())},
      {"model file",
       fmt::format("{}, {} bytes against {} in float ({:.1f}x)",
                   datasets::printable(folder->model_path().string()), bytes, float_bytes,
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
  // No float model was trained, so only its size is known.
  detail::TextRows comparison;
  if (!settings.in_float) {
    comparison = {{"accuracy", "", fmt::format("{:.2f}%", accuracy)},
                  {"bytes", std::to_string(float_bytes), std::to_string(bytes)}};
  }
  const std::vector<int64_t> labels = data.test.labels.to_vector<int64_t>();
  const train::Summary summary{
      .title = title,
      .results = results,
      .sample_noun = settings.training.sample_noun,
      .command = settings.command,
      .comparison = comparison,
      .test_curve = {kMeasure, history.test_scores},
      .answers = {data.classes, labels, read_back},
      .costs = costs,
      .advice = settings.in_float ? train::Advice() : train::advise_widths(costs),
      .kernels = saved.kernels()};
  folder->write_report(train::report_page(summary, history, report), metrics);
  fmt::print("{}", detail::text_table(results, {detail::Align::Left, detail::Align::Left}));
  std::fflush(stdout);
  note_float_products(saved);
  train::warn_at_chance(labels, accuracy, history);
}
