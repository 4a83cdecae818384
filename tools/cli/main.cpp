// The flags of the stepgrad command.
#include <set>

#include <stepgrad/core/threads.hpp>

#include "cli/command_line.hpp"
#include "cli/commands.hpp"
#include "cli/data_flags.hpp"
#include "cli/float_note.hpp"
#include "cli/inspect.hpp"
#include "cli/quantize/flags.hpp"

namespace {

using commands::GivenModel;
using commands::Model;

struct Flags {
  std::string model;
  commands::QuantizeOptions quantize;
  bool inspect_json = false;
  datasets::Request eval;
  commands::RunOptions run;
  std::vector<std::string> more_inputs;
  std::string exported;
  stepgrad::quant::OnnxOptions onnx;
  commands::CExportOptions c;
  commands::BenchOptions bench;
  int threads = 0;
};

void export_model(const CLI::App& command, const Flags& flags) {
  const std::filesystem::path extension = std::filesystem::path(flags.exported).extension();
  refuse_overwriting(flags.exported, flags.model, "the model");
  if (extension != ".onnx" && extension != ".c" && extension != ".h" && extension != ".npz")
    throw CLI::ValidationError("--output must end in .c, .npz, .onnx or .h");
  if (extension != ".c" && extension != ".h" && command.count("--prefix") > 0)
    throw CLI::ValidationError("--prefix is for .c and .h only");
  if (extension != ".c" && flags.c.test_samples > 0)
    throw CLI::ValidationError("--test-samples is for .c only");
  if (extension != ".onnx" && flags.onnx.int4)
    throw CLI::ValidationError("--int4 is for .onnx only");
  const GivenModel given(flags.model);
  if (extension == ".c") return commands::export_c(given, flags.exported, flags.c);
  const Model model = given.frozen();
  if (extension == ".onnx") return model.export_onnx(flags.exported, flags.onnx);
  if (extension == ".h") model.export_header(flags.exported, {flags.c.prefix});
  if (extension == ".npz") model.export_npz(flags.exported);
  note_float_products(model);
}

void expect_count(const char* flag, size_t given, size_t wanted) {
  if (given != wanted)
    throw CLI::ValidationError(fmt::format("the model needs {} {}, not {}", wanted, flag, given));
}

void check_outputs(const Flags& flags) {
  std::set<std::filesystem::path> taken;
  for (const std::string& output : flags.run.outputs) {
    refuse_overwriting(output, flags.model, "the model");
    refuse_overwriting(output, flags.run.request.data, "the data");
    for (const std::string& input : flags.run.inputs) refuse_overwriting(output, input, "an input");
    const std::filesystem::path path = std::filesystem::absolute(output).lexically_normal();
    if (!taken.insert(path).second && !is_character_file(path))
      throw CLI::ValidationError(fmt::format("--output {} is given twice", output));
  }
}

void run_model(GivenModel& model, const Flags& flags) {
  const datasets::Consumer& interface = model.interface();
  const std::vector<std::string>& inputs = flags.run.inputs;
  // A dataset holds all the inputs of a model.
  const bool dataset = inputs.empty() || (inputs.size() == 1 && datasets::is_dataset(inputs[0]));
  if (interface.inputs.size() != 1 && (!dataset || interface.inputs.empty()))
    expect_count("--input", inputs.size(), interface.inputs.size());
  if (!flags.run.outputs.empty() || !commands::has_printable_answers(model))
    expect_count("--output", flags.run.outputs.size(), interface.outputs.size());
  check_outputs(flags);
  commands::run(model, flags.run);
}

void dispatch(const CLI::App& command, const Flags& flags) {
  const std::string& name = command.get_name();
  if (name == "quantize") {
    check_quantize_flags(flags.model, flags.quantize);
    return commands::quantize(flags.model, flags.quantize);
  }
  stepgrad::set_num_threads(flags.threads);
  if (name == "export") return export_model(command, flags);
  GivenModel model(flags.model);
  if (name == "eval") return commands::evaluate(model, flags.eval);
  if (name == "run") return run_model(model, flags);
  if (name == "bench") return commands::bench(model.frozen(), flags.bench);
  if (flags.inspect_json) return commands::inspect_json(model.frozen());
  commands::inspect(model.frozen());
}

}  // namespace

int main(int argc, char** argv) {
  Flags flags;
  flags.quantize.command = {argv, argv + argc};
  CLI::App app("Quantizes, inspects, runs and exports models.", "stepgrad");
  app.require_subcommand(0, 1);
  std::string examples = "Examples:";
  const auto add = [&](const std::string& name, const char* description,
                       const std::vector<std::string>& uses) {
    CLI::App* command = app.add_subcommand(name, description);
    command->add_option("model", flags.model, "A model file, or a float ONNX file")->required();
    std::string lines;
    const char* model = name == "quantize" ? "net.onnx" : "model.safetensors";
    for (const std::string& use : uses)
      lines += fmt::format("\n  stepgrad {} {}{}", name, model, use);
    examples += lines;
    return command->footer("Examples:" + lines);
  };

  add_quantize_flags(
      *add("quantize", "Quantize a float model on your data, with or without training",
           {" --data speech.npz", " --data speech.npz --weight-bits 4 --act-bits 4 --epochs 10",
            " --data photos --resize 256 --divisor 255 --mean 0.5 --std 0.25"}),
      flags.quantize);

  add("inspect", "Show each layer's format, size, work and kernels", {"", " --json"})
      ->add_flag("--json", flags.inspect_json, "Print the result as JSON");

  CLI::App* eval = add("eval", "Measure the accuracy or the error on test samples",
                       {" --data data/mnist", " --data test.csv --label-column species"});
  eval->add_option("--data", flags.eval.data, kDataHelp)->required();
  add_data_flags(*eval, flags.eval.options);
  add_preprocessing_flags(*eval, flags.eval.preprocessing);

  CLI::App* run = add("run", "Give the model's answers for pictures, datasets or .npy files",
                      {" --input digit.png", " scans/*.jpg --invert", " readings.csv",
                       " --input images.npy --output logits.npy"});
  run->add_option("--input", flags.run.inputs,
                  "A PNG, JPEG or .npy file of normalized values, once for each of the model's "
                  "inputs; or a dataset")
      ->allow_extra_args(false);
  run->add_option("files", flags.more_inputs, "More such files, or all of them without --input");
  run->add_option("--data", flags.run.request.data,
                  "A dataset instead, to be preprocessed even if it is a .npy file")
      ->excludes("--input", "files");
  run->add_option("--output", flags.run.outputs,
                  "A .npy file to write, once for each output (default: print the classes, or the "
                  "values)")
      ->allow_extra_args(false);
  run->add_flag("--invert", flags.run.request.invert,
                "Swap black and white in pictures; MNIST is white on black");
  run->add_flag("--transpose", flags.run.request.transpose,
                "Swap the rows and columns of pictures, as EMNIST does");
  add_data_flags(*run, flags.run.request.options);
  add_preprocessing_flags(*run, flags.run.request.preprocessing);

  CLI::App* exporting = add(
      "export", "Write C for a microcontroller, ONNX, a C header of numbers, or NumPy arrays",
      {" --output model.c", " --output digits.c --prefix digits --test-samples 4 --data data/mnist",
       " --output model.onnx", " --output model.h", " --output model.npz"});
  exporting->add_option("--output", flags.exported, "NAME.c, NAME.onnx, NAME.h or NAME.npz")
      ->required();
  exporting->add_flag("--int4", flags.onnx.int4, "In ONNX, store weights of up to 4 bits as int4");
  exporting->add_option("--prefix", flags.c.prefix, "In C, the start of every identifier")
      ->capture_default_str();
  CLI::Option* test_vector =
      exporting
          ->add_option("--test-samples", flags.c.test_samples,
                       "With NAME.c, write so many inputs and the engine's outputs to NAME_test.h")
          ->check(CLI::Range(1, 10'000));
  CLI::Option* test_data =
      exporting
          ->add_option("--data", flags.c.request.data,
                       "A dataset whose first test samples those are (default: made-up ones)")
          ->needs(test_vector);
  add_data_flags(*exporting, flags.c.request.options);
  add_preprocessing_flags(*exporting, flags.c.request.preprocessing);
  for (const char* name :
       {"--label-column", "--pixel-max", "--divisor", "--mean", "--std", "--resize"})
    exporting->get_option(name)->needs(test_data);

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
    if (run->parsed() && flags.run.inputs.empty() && flags.run.request.data.empty())
      throw CLI::RequiredError("--input");
    dispatch(*app.get_subcommands()[0], flags);
  });
}
