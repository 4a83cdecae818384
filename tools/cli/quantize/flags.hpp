#pragma once

#include "cli/command_line.hpp"
#include "cli/data_flags.hpp"
#include "cli/quantize/quantize.hpp"
#include "cli/training_flags.hpp"
#include "train/output_folder.hpp"

inline constexpr const char* kDataHelp =
    "A folder of pictures, or a folder or file with .npz, .npy, CSV or IDX";

inline void add_quantize_flags(CLI::App& app, commands::QuantizeOptions& options) {
  app.option_defaults()->multi_option_policy(CLI::MultiOptionPolicy::TakeLast);
  app.add_option("--data", options.request.data, kDataHelp)->required();
  app.add_option("--test-data", options.request.test_data,
                 "Samples to measure on (default: the test split of --data, or a tenth held out)");
  add_data_flags(app, options.request.options);
  add_preprocessing_flags(app, options.request.preprocessing);

  add_width_flags(app, options.widths.weight, options.widths.input);
  const auto add_layer_bits = [&options](const std::vector<std::string>& texts) {
    for (const std::string& text : texts) {
      const std::optional<commands::LayerBits> parsed = commands::parse_layer_bits(text);
      if (!parsed) {
        throw CLI::ValidationError(
            "--layer-bits must be PATTERN=W/A with 2 to 8 bits each, such as 'conv*=4/8', not " +
            text);
      }
      options.layer_bits.push_back(*parsed);
    }
  };
  app.add_option_function<std::vector<std::string>>(
         "--layer-bits", add_layer_bits,
         "Bits for the weights and the input of the layers that match; the last match wins")
      ->type_name("PATTERN=W/A")
      ->allow_extra_args(false)
      ->multi_option_policy(CLI::MultiOptionPolicy::TakeAll);
  app.add_option(
         "--max-bytes", options.max_bytes,
         "Choose each layer's bits per weight so that the weights take at most so many bytes")
      ->check(CLI::Range(int64_t{1}, INT64_MAX).description(""));

  app.add_option("--epochs", options.training.epochs,
                 "Passes of training after fitting (default: none)")
      ->check(CLI::Range(0, 1'000'000'000).description(""));
  app.add_option("--batch-size", options.training.batch_size,
                 "Samples per training step, on all ranks together (default: 32, or fewer for a "
                 "large model)")
      ->check(positive_count());
  add_training_flags(app, options.training, options.threads,
                     "0.0003 at 4 bits, half as much for each bit more and twice for each less");
}

/// Refuses results that would replace what the command reads.
inline void check_quantize_flags(const std::string& model,
                                 const commands::QuantizeOptions& options) {
  for (const char* name : train::kRunFiles) {
    const std::string result = std::filesystem::path(options.training.out) / name;
    refuse_overwriting(result, model, "the float model; choose another --out");
    for (const auto& data : {options.request.data, options.request.test_data})
      refuse_overwriting(result, data, "the data; choose another --out");
  }
}
