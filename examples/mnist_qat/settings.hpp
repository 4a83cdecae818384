#pragma once

#include <string>
#include <vector>

#include "data/options.hpp"
#include "train/trainer.hpp"

/// The flags of mnist_qat.
struct Settings {
  std::string data;
  datasets::Options data_options;
  std::string model = "convnet";
  int weight_bits = 4;
  int act_bits = 4;
  bool in_float = false;
  int threads = 0;
  bool sync_batch_norm = false;
  std::string offset = "zero_point";
  std::string activation = "relu";
  train::Options training = {.sample_noun = "images"};
  std::vector<std::string> command;  ///< The words that started the program.
};

/// Trains, converts, saves and measures a model.
void run(const Settings& settings);
