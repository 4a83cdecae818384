// The flags of the stepgrad command.
#include <set>

#include <stepgrad/core/threads.hpp>

#include "cli/command_line.hpp"
#include "cli/commands.hpp"
#include "cli/data_flags.hpp"
#include "cli/float_note.hpp"

namespace {

using commands::Model;

struct Flags {
  std::string model;
  std::string data;
  datasets::Options data_options;
  commands::RunOptions run;
  std::vector<std::string> more_inputs;
  std::string exported;
  stepgrad::quant::OnnxOptions onnx;
  stepgrad::quant::HeaderOptions header;
  commands::BenchOptions bench;
  int threads = 0;
};

void export_model(const CLI::App& command, const Flags& flags) {
  const std::filesystem::path extension = std::filesystem::path(flags.exported).extension();
  refuse_overwriting(flags.exported, flags.model, "the model");
  if (extension == ".onnx") {
    if (command.count("--prefix") > 0) throw CLI::ValidationError("--prefix is for .h only");
    Model::load(flags.model).export_onnx(flags.exported, flags.onnx);
  } else if (extension == ".h") {
    if (flags.onnx.int4) throw CLI::ValidationError("--int4 is for .onnx only");
    const Model model = Model::load(flags.model);
    model.export_header(flags.exported, flags.header);
    note_float_products(model);
  } else {
    throw CLI::ValidationError("--output must end in .onnx or .h");
  }
}

void expect_count(const char* flag, size_t given, size_t wanted) {
  if (given != wanted)
    throw CLI::ValidationError(fmt::format("the model needs {} {}, not {}", wanted, flag, given));
}

void check_outputs(const Flags& flags) {
  std::set<std::filesystem::path> taken;
  for (const std::string& output : flags.run.outputs) {
    refuse_overwriting(output, flags.model, "the model");
    for (const std::string& input : flags.run.inputs) refuse_overwriting(output, input, "an input");
    const std::filesystem::path path = std::filesystem::absolute(output).lexically_normal();
    if (!taken.insert(path).second && !is_character_file(path))
      throw CLI::ValidationError(fmt::format("--output {} is given twice", output));
  }
}

void dispatch(const CLI::App& command, const Flags& flags) {
  stepgrad::set_num_threads(flags.threads);
  const std::string& name = command.get_name();
  if (name == "export") return export_model(command, flags);
  const Model model = Model::load(flags.model);
  if (name == "inspect") return commands::inspect(model);
  if (name == "eval") return commands::evaluate(model, flags.data, flags.data_options);
  if (name == "bench") return commands::bench(model, flags.bench);
  if (model.inputs().size() != 1)
    expect_count("--input", flags.run.inputs.size(), model.inputs().size());
  if (!flags.run.outputs.empty() ||
      (commands::class_count(model) == 0 && !commands::gives_one_value(model)))
    expect_count("--output", flags.run.outputs.size(), model.outputs().size());
  check_outputs(flags);
  commands::run(model, flags.run);
}

}  // namespace

int main(int argc, char** argv) {
  Flags flags;
  CLI::App app("Inspects, runs and exports stepgrad's model files.", "stepgrad");
  app.require_subcommand(0, 1);
  std::string examples = "Examples:";
  const auto add = [&](const std::string& name, const char* description,
                       const std::vector<std::string>& uses) {
    CLI::App* command = app.add_subcommand(name, description);
    command->add_option("model", flags.model, "The model file")->required();
    std::string lines;
    for (const std::string& use : uses)
      lines += fmt::format("\n  stepgrad {} model.safetensors{}", name, use);
    examples += lines;
    return command->footer("Examples:" + lines);
  };

  add("inspect", "Show each layer's format, size, work and kernels", {""});

  CLI::App* eval = add("eval", "Measure the accuracy on test images",
                       {" --data data/mnist", " --data test.csv --label-column species"});
  eval->add_option("--data", flags.data, "A folder or file with IDX, .npy, .npz or CSV")
      ->required();
  add_data_flags(*eval, flags.data_options);

  CLI::App* run = add(
      "run", "Classify pictures, or run on .npy files",
      {" --input digit.png", " scans/*.jpg --invert", " --input images.npy --output logits.npy"});
  run->add_option("--input", flags.run.inputs,
                  "A PNG, JPEG or .npy file; once for each of the model's inputs, in order")
      ->allow_extra_args(false);
  run->add_option("files", flags.more_inputs, "More such files, or all of them without --input");
  run->add_option("--output", flags.run.outputs,
                  "A .npy file to write, once for each output (default: print the classes, or the "
                  "one value)")
      ->allow_extra_args(false);
  run->add_flag("--invert", flags.run.invert,
                "Swap black and white in pictures; MNIST is white on black");
  run->add_flag("--transpose", flags.run.transpose,
                "Swap the rows and columns of pictures, as EMNIST does");

  CLI::App* exporting = add("export", "Write ONNX or a C header",
                            {" --output model.onnx", " --output model.h --prefix digits"});
  exporting->add_option("--output", flags.exported, "NAME.onnx or NAME.h")->required();
  exporting->add_flag("--int4", flags.onnx.int4, "In ONNX, store weights of up to 4 bits as int4");
  exporting->add_option("--prefix", flags.header.prefix, "In C, the start of every identifier")
      ->capture_default_str();

  CLI::App* bench = add("bench", "Time the engine on random inputs", {" --batch-size 128"});
  bench->option_defaults()->always_capture_default();
  bench->add_option("--batch-size", flags.bench.batch_size, "Samples per call")
      ->check(CLI::Range(1, 1'000'000));
  bench->add_option("--seconds", flags.bench.seconds, "How long to measure")
      ->check(CLI::Range(0.001, 3600.0));
  bench->option_defaults()->always_capture_default(false);
  bench->add_flag("--json", flags.bench.json, "Print the result as JSON");

  for (CLI::App* command : {eval, run, bench}) {
    command->add_option("--threads", flags.threads, "Threads to use (default: all CPUs)")
        ->check(CLI::Range(1, 1024));
  }
  app.footer(examples);
  return run_program(app, argc, argv, [&] {
    // Checked here, so that the parser names a mistyped subcommand.
    if (app.get_subcommands().empty()) throw CLI::RequiredError("A subcommand");
    std::ranges::copy(flags.more_inputs, std::back_inserter(flags.run.inputs));
    if (run->parsed() && flags.run.inputs.empty()) throw CLI::RequiredError("--input");
    dispatch(*app.get_subcommands()[0], flags);
  });
}
