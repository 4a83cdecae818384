// The flags of the stepgrad command.
#include <stepgrad/core/threads.hpp>

#include "command_line.hpp"
#include "commands.hpp"

namespace {

using commands::Model;

struct Flags {
  std::string model;
  std::string data;
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  std::string exported;
  stepgrad::quant::OnnxOptions onnx;
  stepgrad::quant::HeaderOptions header;
  commands::BenchOptions bench;
  int threads = 0;
};

void export_model(const CLI::App& command, const Flags& flags) {
  const std::filesystem::path extension = std::filesystem::path(flags.exported).extension();
  if (extension == ".onnx") {
    if (command.count("--prefix") > 0) throw CLI::ValidationError("--prefix is for .h only");
    Model::load(flags.model).export_onnx(flags.exported, flags.onnx);
  } else if (extension == ".h") {
    if (flags.onnx.int4) throw CLI::ValidationError("--int4 is for .onnx only");
    Model::load(flags.model).export_header(flags.exported, flags.header);
  } else {
    throw CLI::ValidationError("--output must end in .onnx or .h");
  }
}

void expect_count(const char* flag, size_t given, size_t wanted) {
  if (given != wanted)
    throw CLI::ValidationError(fmt::format("the model needs {} {}, not {}", wanted, flag, given));
}

void dispatch(const CLI::App& command, const Flags& flags) {
  stepgrad::set_num_threads(flags.threads);
  const std::string& name = command.get_name();
  if (name == "export") return export_model(command, flags);
  const Model model = Model::load(flags.model);
  if (name == "inspect") return commands::inspect(model);
  if (name == "eval") return commands::evaluate(model, flags.data);
  if (name == "bench") return commands::bench(model, flags.bench);
  expect_count("--input", flags.inputs.size(), model.inputs().size());
  expect_count("--output", flags.outputs.size(), model.outputs().size());
  commands::run(model, flags.inputs, flags.outputs);
}

}  // namespace

int main(int argc, char** argv) {
  Flags flags;
  CLI::App app("Inspects, runs and exports stepgrad's model files.", "stepgrad");
  app.require_subcommand(0, 1);
  std::string examples = "Examples:";
  const auto add = [&](const std::string& name, const char* description, const char* example) {
    CLI::App* command = app.add_subcommand(name, description);
    command->add_option("model", flags.model, "The model file")->required();
    const std::string line = fmt::format("\n  stepgrad {} model.safetensors{}", name, example);
    examples += line;
    return command->footer("Example:" + line);
  };

  add("inspect", "Show each layer's format, size, work and kernels", "");

  CLI::App* eval = add("eval", "Measure the accuracy on test images", " --data data/mnist");
  eval->add_option("--data", flags.data, "Folder with MNIST's two t10k files")->required();

  CLI::App* run = add("run", "Run on .npy files", " --input images.npy --output logits.npy");
  run->add_option("--input", flags.inputs, "A .npy file; once for each input, in order")
      ->required()
      ->allow_extra_args(false);
  run->add_option("--output", flags.outputs, "A .npy file to write; once for each output, in order")
      ->required()
      ->allow_extra_args(false);

  CLI::App* exporting = add("export", "Write ONNX or a C header", " --output model.onnx");
  exporting->add_option("--output", flags.exported, "NAME.onnx or NAME.h")->required();
  exporting->add_flag("--int4", flags.onnx.int4, "In ONNX, store weights of up to 4 bits as int4");
  exporting->add_option("--prefix", flags.header.prefix, "In C, the start of every identifier")
      ->capture_default_str();

  CLI::App* bench = add("bench", "Time the engine on random inputs", " --batch-size 128");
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
    dispatch(*app.get_subcommands()[0], flags);
  });
}
