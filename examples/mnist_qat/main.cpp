#include <cmath>
#include <cstdlib>

#include "cli/command_line.hpp"
#include "cli/data_flags.hpp"
#include "mnist_qat/settings.hpp"

int main(int argc, char** argv) {
  Settings settings;
  CLI::App app(
      "Trains a quantized classifier with LSQ+, on MNIST or your own images, and saves it as "
      "integers.",
      "mnist_qat");
  app.footer(
      "Examples:\n"
      "  mnist_qat --weight-bits 2 --act-bits 2\n"
      "  mnist_qat --data /usr/share/datasets/fashion-mnist --model resnet20 --resume\n"
      "  mnist_qat --data leaves.csv --image-size 32x20 --label-column species\n"
      "  mpirun -n 2 mnist_qat --threads 1");
  const auto count = CLI::Range(1, 1'000'000'000).description("");
  app.option_defaults()->multi_option_policy(CLI::MultiOptionPolicy::TakeLast);
  app.add_option("--data", settings.data,
                 "A folder or file with IDX, .npy, .npz or CSV (default: data/mnist if downloaded, "
                 "else a sample)");
  add_image_size_flag(app, settings.data_options);
  add_data_flags(app, settings.data_options);
  app.add_option("--max-steps", settings.training.max_steps,
                 "End the training, and its schedule, after this many steps")
      ->check(count);
  app.add_option("--threads", settings.threads, "Threads per rank (default: its share of the CPUs)")
      ->check(CLI::Range(1, 1024));
  app.add_option("--lr", settings.training.lr,
                 "Peak learning rate (default: 0.006 for adamw, 0.1 for sgd)")
      ->check([](const std::string& text) {
        const double rate = std::strtod(text.c_str(), nullptr);
        return std::isfinite(rate) && rate > 0 ? "" : text + " is no positive number";
      });
  app.add_flag("--float", settings.in_float, "Train without quantization");
  app.add_flag("--resume", settings.training.resume,
               "Go on from the checkpoint in --out, if there is one");
  app.add_flag("--profile", settings.training.profile, "Print the time of each op after training");
  app.add_flag("--sync-batch-norm", settings.sync_batch_norm,
               "Under mpirun, normalize by the statistics of the whole batch");
  app.option_defaults()->always_capture_default();
  app.add_option("--model", settings.model, "The architecture")
      ->check(CLI::IsMember({"mlp", "convnet", "resnet20", "mobilenet"}));
  app.add_option("--weight-bits", settings.weight_bits,
                 "Bits per weight, but 8 in the first and last layer")
      ->check(CLI::Range(2, 8));
  app.add_option("--act-bits", settings.act_bits, "Bits per activation, likewise")
      ->check(CLI::Range(2, 8));
  app.add_option("--epochs", settings.training.epochs, "Passes over the training data")
      ->check(count);
  app.add_option("--batch-size", settings.training.batch_size,
                 "Images per step, on all ranks together")
      ->check(count);
  app.add_option("--seed", settings.training.seed, "Seed of the weights and the order of the data")
      ->check(CLI::Range(int64_t{0}, int64_t{UINT32_MAX}).description(""));
  app.add_option("--out", settings.training.out,
                 "Folder for the model, checkpoint, report and metrics");
  app.add_option("--optimizer", settings.training.optimizer, "The optimizer")
      ->check(CLI::IsMember({"adamw", "sgd"}));
  app.add_option("--offset", settings.offset, "The activations' learned offset")
      ->check(CLI::IsMember({"none", "real", "zero_point"}));
  app.add_option("--activation", settings.activation, "The activation function")
      ->check(CLI::IsMember({"relu", "swish"}));
  return run_program(app, argc, argv, [&] { run(settings); });
}
