#pragma once

#include <cstdint>
#include <filesystem>
#include <string>

#include "data/options.hpp"

/// The flags of mnist_qat.
struct Settings {
  std::string data;
  datasets::Options data_options;
  std::string model = "convnet";
  int weight_bits = 4;
  int act_bits = 4;
  bool in_float = false;
  int64_t epochs = 3;
  int64_t max_steps = 0;  ///< 0 for no limit.
  int64_t batch_size = 128;
  uint64_t seed = 0;
  int threads = 0;
  std::string out = "out";
  bool resume = false;
  bool profile = false;
  bool sync_batch_norm = false;
  std::string optimizer = "adamw";
  double lr = 0;  ///< 0 for the optimizer's default.
  std::string offset = "zero_point";
  std::string activation = "relu";

  std::filesystem::path output(const char* name) const { return std::filesystem::path(out) / name; }
};

/// Trains, converts, saves and measures a model.
void run(const Settings& settings);
