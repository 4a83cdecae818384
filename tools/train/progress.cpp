#include "train/progress.hpp"

#include <fmt/format.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <utility>

namespace train {
namespace {

bool on_terminal() {
  const char* kind = std::getenv("TERM");
  return isatty(STDERR_FILENO) == 1 && (kind == nullptr || std::string_view(kind) != "dumb");
}

int64_t terminal_columns() {
  winsize size{};
  return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

}  // namespace

Progress::Progress(int64_t first_step, int64_t total_steps, int64_t steps_per_epoch,
                   std::string sample_noun)
    : first_step_(first_step),
      total_steps_(total_steps),
      steps_per_epoch_(steps_per_epoch),
      sample_noun_(std::move(sample_noun)),
      terminal_(on_terminal()) {}

Progress::~Progress() {
  if (drawn_) std::fputc('\n', stderr);
}

void Progress::update(int64_t step, float loss, int64_t samples) {
  using namespace std::chrono_literals;
  const auto done = static_cast<double>(step - first_step_);
  loss_ += (loss - loss_) / std::min(done, 20.0);
  samples_ += samples;
  const Clock::time_point now = Clock::now();
  const bool milestone = step % steps_per_epoch_ == 0 || step == total_steps_;
  if (!milestone && now - shown_ < (terminal_ ? 100ms : 5s)) return;
  shown_ = now;

  const double seconds = std::chrono::duration<double>(now - start_).count();
  const auto left = static_cast<int64_t>(seconds / done * static_cast<double>(total_steps_ - step));
  const auto epoch_of = [&](int64_t at) { return (at - 1) / steps_per_epoch_ + 1; };
  std::string line =
      fmt::format("epoch {}/{}  step {}/{}  loss {:.4f}  {:.0f} {}/s  {}:{:02} left",
                  epoch_of(step), epoch_of(total_steps_), step, total_steps_, loss_,
                  static_cast<double>(samples_) / seconds, sample_noun_, left / 60, left % 60);
  if (!terminal_) return fmt::print(stderr, "{}\n", line);
  // A line that wrapped could not be redrawn.
  const int64_t columns = terminal_columns() - 1;
  const int64_t width = std::clamp<int64_t>(columns - 69, 5, 30);
  line = fmt::format("[{:{}}] {}", std::string(width * step / total_steps_, '#'), width, line);
  fmt::print(stderr, "\r{}\x1b[K", line.substr(0, columns));
  drawn_ = true;
}

}  // namespace train
