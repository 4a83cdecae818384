#pragma once

#include <CLI/CLI.hpp>
#include <cmath>
#include <cstdlib>

#include "train/trainer.hpp"

// The flags that mnist_qat and `stepgrad quantize` have in common.

inline CLI::Validator positive_count() { return CLI::Range(1, 1'000'000'000).description(""); }

inline void add_width_flags(CLI::App& app, int& weight_bits, int& act_bits) {
  app.add_option("--weight-bits", weight_bits, "Bits per weight, but 8 in the first and last layer")
      ->check(CLI::Range(2, 8))
      ->capture_default_str();
  app.add_option("--act-bits", act_bits, "Bits per activation, likewise")
      ->check(CLI::Range(2, 8))
      ->capture_default_str();
}

/// All but --epochs and --batch-size, whose defaults mean something else in each program.
inline void add_training_flags(CLI::App& app, train::Options& options, int& threads,
                               const std::string& default_rate) {
  app.add_option("--out", options.out, "Folder for the model, checkpoint, report and metrics")
      ->capture_default_str();
  app.add_option("--max-steps", options.max_steps,
                 "End the training, and its schedule, after this many steps")
      ->check(positive_count());
  app.add_option("--lr", options.lr, "Peak learning rate (default: " + default_rate + ")")
      ->check([](const std::string& text) {
        const double rate = std::strtod(text.c_str(), nullptr);
        return std::isfinite(rate) && rate > 0 ? "" : text + " is no positive number";
      });
  app.add_option("--augment", options.augmentation.kinds,
                 "Random changes to training images, with commas between them")
      ->delimiter(',')
      ->allow_extra_args(false)
      ->multi_option_policy(CLI::MultiOptionPolicy::TakeAll)
      ->check(CLI::IsMember(train::augmentation_kinds()));
  app.add_flag("--resume", options.resume, "Go on from the checkpoint in --out, if there is one");
  app.add_flag_callback(
      "--no-rounded-gradients", [&options] { options.rounded_gradients = false; },
      "Keep the gradients of quantized layers in float32, which is slower");
  app.add_option("--seed", options.seed, "Seed of every random choice")
      ->check(CLI::Range(int64_t{0}, int64_t{UINT32_MAX}).description(""))
      ->capture_default_str();
  app.add_option("--threads", threads, "Threads per rank (default: its share of the CPUs)")
      ->check(CLI::Range(1, 1024));
}
