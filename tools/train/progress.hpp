#pragma once

#include <chrono>
#include <cstdint>
#include <string>

// What long work says on stderr: a bar on a terminal, and plain lines elsewhere.
namespace train {

/// The line on which one piece of work reports itself.
class StatusLine {
 public:
  StatusLine();
  StatusLine(const StatusLine&) = delete;
  StatusLine& operator=(const StatusLine&) = delete;
  /// Leaves the cursor on a fresh line.
  ~StatusLine();

  /// Whether enough time has passed to show something new.
  bool due() const;
  /// Since the work began.
  double seconds() const;
  /// Such as "1:05 left", at the pace so far.
  std::string time_left(int64_t done, int64_t to_do) const;
  /// Shows `text`, on a terminal behind a bar that is filled to `done` of `total`.
  void show(const std::string& text, int64_t done, int64_t total);
  /// Takes any bar away.
  void erase();

 private:
  using Clock = std::chrono::steady_clock;

  bool terminal_;
  bool drawn_ = false;
  Clock::time_point start_ = Clock::now();
  Clock::time_point shown_ = start_;
};

/// Reports one pass over samples, and leaves no bar behind.
class PassProgress {
 public:
  explicit PassProgress(int64_t samples) : total_(samples) {}
  ~PassProgress() { line_.erase(); }

  void advance(int64_t samples);

 private:
  StatusLine line_;
  int64_t total_;
  int64_t done_ = 0;
};

/// Reports training.
class Progress {
 public:
  Progress(int64_t first_step, int64_t total_steps, int64_t steps_per_epoch,
           std::string sample_noun);

  /// Takes note of a finished step, counted from 1.
  void update(int64_t step, float loss, int64_t samples);
  /// Prints the test score after an epoch, on a line that stays.
  void tested(int64_t epoch, const std::string& measure, double score);

 private:
  StatusLine line_;
  int64_t first_step_;
  int64_t total_steps_;
  int64_t steps_per_epoch_;
  std::string sample_noun_;
  double loss_ = 0;
  int64_t samples_ = 0;
};

/// Such as "test accuracy 98.50%", for the measure "accuracy, %".
std::string score_text(const std::string& measure, double score);

}  // namespace train
