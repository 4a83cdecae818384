// Post-training quantization of a float checkpoint: prepare, calibrate, convert.
#include "cli/command_line.hpp"
#include "cli/data_flags.hpp"
#include "cli/float_note.hpp"
#include "models.hpp"
#include "training_data.hpp"

using namespace stepgrad;

namespace {

struct Settings {
  std::string checkpoint;
  std::string data;
  datasets::Options data_options;
  std::string out = "quantized.safetensors";
  std::string observer = "mse";
  int bits = 8;
  int batches = 16;
};

quant::QuanterFactory observer(const std::string& kind, const quant::Spec& spec) {
  if (kind == "min_max") return quant::min_max_observer(spec);
  if (kind == "percentile") return quant::percentile_observer(spec);
  return quant::mse_observer(spec);
}

void run(const Settings& settings) {
  const StateDict checkpoint = load_safetensors(settings.checkpoint);
  const auto made_with = checkpoint.under("settings").metadata;
  if (!made_with.contains("--float")) {
    throw Error(settings.checkpoint + ": this is no checkpoint of `mnist_qat --float`");
  }
  const datasets::Dataset data = training_data(settings.data, settings.data_options);
  const std::string& name = made_with.at("--model");
  const auto net = models::make(
      name, {data.train.image_size(), std::ssize(data.classes),
             made_with.at("--activation") == "swish" ? swish : relu, data.train.channels()});
  net->load_state_dict(checkpoint.under("model"));
  net->eval();
  const double in_float = data.test.accuracy(data.test.predict(*net));

  const auto activation = [&](int bits) {
    return observer(settings.observer,
                    {{Encoding::Unsigned, bits}, per_tensor(), quant::Offset::ZeroPoint});
  };
  const auto weight = [&](int bits) {
    return observer(settings.observer, {{Encoding::Signed, bits}, per_channel()});
  };
  const auto [first, last] = models::outer_layers(name);
  quant::prepare(*net, {.activation = activation(settings.bits),
                        .weight = weight(settings.bits),
                        .rules = {{quant::by_name(first), activation(8), weight(8)},
                                  {quant::by_name(last), activation(8), weight(8)}}});

  nn::Loader loader = data.train.loader({.batch_size = 128, .shuffle = true});
  quant::calibrate(*net, [&] {
    for (const nn::Example& batch : loader) {
      (*net)(batch.input);
      if (loader.position() == settings.batches) break;
    }
  });
  const Tensor example = (*loader.begin()).input;
  fmt::print("{}\n", to_string(quant::report(*net, example)));

  quant::convert(*net);
  quant::Model model = quant::freeze(*net, example);
  model.metadata = data.metadata;
  model.save(settings.out);
  note_float_products(model);
  fmt::print("accuracy in float: {:.2f}%\naccuracy quantized: {:.2f}%\n", in_float,
             data.test.accuracy(data.test.predict(model)));
}

}  // namespace

int main(int argc, char** argv) {
  Settings settings;
  CLI::App app("Quantizes a checkpoint of `mnist_qat --float` without training.", "post_training");
  app.footer("Example:\n  post_training out/checkpoint.safetensors --bits 4 --observer percentile");
  app.add_option("checkpoint", settings.checkpoint, "The float run's checkpoint.safetensors")
      ->required();
  app.add_option("--data", settings.data, "The dataset that it was trained on");
  add_image_size_flag(app, settings.data_options);
  add_data_flags(app, settings.data_options);
  app.option_defaults()->always_capture_default();
  app.add_option("--out", settings.out, "The model file to write");
  app.add_option("--bits", settings.bits, "Bits, but 8 in the first and last layer")
      ->check(CLI::Range(2, 8));
  app.add_option("--observer", settings.observer, "How ranges are found")
      ->check(CLI::IsMember({"min_max", "percentile", "mse"}));
  app.add_option("--batches", settings.batches, "Batches of 128 to calibrate on")
      ->check(CLI::Range(1, 1'000'000'000).description(""));
  return run_program(app, argc, argv, [&] {
    refuse_overwriting(settings.out, settings.checkpoint, "the checkpoint");
    refuse_overwriting(settings.out, settings.data, "the data");
    run(settings);
  });
}
