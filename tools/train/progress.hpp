#pragma once

#include <chrono>
#include <cstdint>
#include <string>

namespace train {

/// Reports training on stderr: as a bar on a terminal, and as plain lines elsewhere.
class Progress {
 public:
  Progress(int64_t first_step, int64_t total_steps, int64_t steps_per_epoch,
           std::string sample_noun);
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  /// Leaves the cursor on a fresh line.
  ~Progress();

  /// Takes note of a finished step, counted from 1.
  void update(int64_t step, float loss, int64_t samples);

 private:
  using Clock = std::chrono::steady_clock;

  int64_t first_step_;
  int64_t total_steps_;
  int64_t steps_per_epoch_;
  std::string sample_noun_;
  bool terminal_;
  bool drawn_ = false;
  double loss_ = 0;
  int64_t samples_ = 0;
  Clock::time_point start_ = Clock::now();
  Clock::time_point shown_ = start_;
};

}  // namespace train
