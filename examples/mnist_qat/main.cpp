#include "cli/command_line.hpp"
#include "cli/data_flags.hpp"
#include "cli/training_flags.hpp"
#include "mnist_qat/settings.hpp"

int main(int argc, char** argv) {
  Settings settings{.command = {argv, argv + argc}};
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
  app.option_defaults()->multi_option_policy(CLI::MultiOptionPolicy::TakeLast);
  app.add_option("--data", settings.data,
                 "A folder or file with IDX, .npy, .npz or CSV (default: data/mnist if downloaded, "
                 "else a sample)");
  add_image_size_flag(app, settings.data_options);
  add_data_flags(app, settings.data_options);
  add_training_flags(app, settings.training, settings.threads, "0.006 for adamw, 0.1 for sgd");
  app.add_flag("--float", settings.in_float, "Train without quantization");
  app.add_flag("--profile", settings.training.profile, "Print the time of each op after training");
  app.add_flag("--sync-batch-norm", settings.sync_batch_norm,
               "Under mpirun, normalize by the statistics of the whole batch");
  app.option_defaults()->always_capture_default();
  app.add_option("--model", settings.model, "The architecture")
      ->check(CLI::IsMember({"mlp", "convnet", "resnet20", "mobilenet", "tiny"}));
  add_width_flags(app, settings.weight_bits, settings.act_bits);
  app.add_option("--epochs", settings.training.epochs, "Passes over the training data")
      ->check(positive_count());
  app.add_option("--batch-size", settings.training.batch_size,
                 "Images per step, on all ranks together")
      ->check(positive_count());
  app.add_option("--optimizer", settings.training.optimizer, "The optimizer")
      ->check(CLI::IsMember({"adamw", "sgd"}));
  app.add_option("--offset", settings.offset, "The activations' learned offset")
      ->check(CLI::IsMember({"none", "real", "zero_point"}));
  app.add_option("--activation", settings.activation, "The activation function")
      ->check(CLI::IsMember({"relu", "swish"}));
  return run_program(app, argc, argv, [&] { run(settings); });
}
