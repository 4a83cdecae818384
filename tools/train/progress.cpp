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

StatusLine::StatusLine() : terminal_(on_terminal()) {}

StatusLine::~StatusLine() {
  if (drawn_) std::fputc('\n', stderr);
}

bool StatusLine::due() const {
  using namespace std::chrono_literals;
  return Clock::now() - shown_ >= (terminal_ ? 100ms : 5s);
}

double StatusLine::seconds() const {
  return std::chrono::duration<double>(Clock::now() - start_).count();
}

std::string StatusLine::time_left(int64_t done, int64_t to_do) const {
  const auto left =
      static_cast<int64_t>(seconds() / static_cast<double>(done) * static_cast<double>(to_do));
  return fmt::format("{}:{:02} left", left / 60, left % 60);
}

void StatusLine::show(const std::string& text, int64_t done, int64_t total) {
  shown_ = Clock::now();
  if (!terminal_) return fmt::print(stderr, "{}\n", text);
  // A line that wrapped could not be redrawn.
  const int64_t columns = terminal_columns() - 1;
  const int64_t width = std::clamp<int64_t>(columns - 69, 5, 30);
  const std::string line =
      fmt::format("[{:{}}] {}", std::string(width * done / total, '#'), width, text);
  fmt::print(stderr, "\r{}\x1b[K", line.substr(0, columns));
  drawn_ = true;
}

void StatusLine::erase() {
  if (std::exchange(drawn_, false)) std::fputs("\r\x1b[K", stderr);
}

void PassProgress::advance(int64_t samples) {
  done_ += samples;
  if (!line_.due()) return;
  line_.show(fmt::format("sample {}/{}  {}", done_, total_, line_.time_left(done_, total_ - done_)),
             done_, total_);
}

Progress::Progress(int64_t first_step, int64_t total_steps, int64_t steps_per_epoch,
                   std::string sample_noun)
    : first_step_(first_step),
      total_steps_(total_steps),
      steps_per_epoch_(steps_per_epoch),
      sample_noun_(std::move(sample_noun)) {}

void Progress::update(int64_t step, float loss, int64_t samples) {
  const int64_t done = step - first_step_;
  loss_ += (loss - loss_) / static_cast<double>(std::min<int64_t>(done, 20));
  samples_ += samples;
  const bool milestone = step % steps_per_epoch_ == 0 || step == total_steps_;
  if (!milestone && !line_.due()) return;
  const auto epoch_of = [&](int64_t at) { return (at - 1) / steps_per_epoch_ + 1; };
  line_.show(fmt::format("epoch {}/{}  step {}/{}  loss {:.4f}  {:.0f} {}/s  {}", epoch_of(step),
                         epoch_of(total_steps_), step, total_steps_, loss_,
                         static_cast<double>(samples_) / line_.seconds(), sample_noun_,
                         line_.time_left(done, total_steps_ - step)),
             step, total_steps_);
}

void Progress::tested(int64_t epoch, const std::string& measure, double score) {
  line_.erase();
  fmt::print(stderr, "after epoch {}: {}\n", epoch, score_text(measure, score));
}

std::string score_text(const std::string& measure, double score) {
  const size_t comma = measure.find(", ");
  if (comma == std::string::npos) return fmt::format("test {} {:.4g}", measure, score);
  const std::string unit = measure.substr(comma + 2);
  return fmt::format("test {} {:.2f}{}{}", measure.substr(0, comma), score, unit == "%" ? "" : " ",
                     unit);
}

}  // namespace train
