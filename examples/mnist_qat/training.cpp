#include "mnist_qat/training.hpp"

#include <fmt/core.h>

#include <chrono>
#include <cmath>
#include <csignal>
#include <optional>

#include <stepgrad/autograd/profiler.hpp>

#include "mnist_qat/progress.hpp"

using namespace stepgrad;

namespace {

volatile std::sig_atomic_t interrupted = 0;

// While one lives, Ctrl-C and SIGTERM only ask the training to stop.
struct GentleStop {
  GentleStop() {
    handle([](int) { interrupted = 1; });
  }
  GentleStop(const GentleStop&) = delete;
  GentleStop& operator=(const GentleStop&) = delete;
  ~GentleStop() { handle(SIG_DFL); }

  static void handle(void (*handler)(int)) {
    std::signal(SIGINT, handler);
    std::signal(SIGTERM, handler);
  }
};

std::unique_ptr<optim::Optimizer> make_optimizer(const nn::Layer& net, const Settings& settings) {
  if (settings.optimizer == "sgd") {
    const optim::SGDOptions options{
        .lr = settings.lr > 0 ? settings.lr : 0.1, .momentum = 0.9, .weight_decay = 1e-4};
    return std::make_unique<optim::SGD>(net.parameters(), options);
  }
  return std::make_unique<optim::AdamW>(
      net.parameters(),
      optim::AdamWOptions{.lr = settings.lr > 0 ? settings.lr : 6e-3, .weight_decay = 0.1});
}

// FNV-1a of the pixels and labels: the data may move between runs, but not change.
std::string fingerprint(const Digits& digits) {
  uint64_t hash = 0xCBF29CE484222325;
  for (const Tensor& part : {digits.images, digits.labels}) {
    for (const std::byte value : part.read_bytes())
      hash = (hash ^ static_cast<uint64_t>(value)) * 0x100000001B3;
  }
  return fmt::format("{} images with checksum {:016x}", digits.size(), hash);
}

// All that decides the course of a run.
std::map<std::string, std::string> course_of(const Settings& s, const Digits& digits, double lr) {
  std::map<std::string, std::string> course = {
      {"--data", fingerprint(digits)},        {"--model", s.model},
      {"--epochs", std::to_string(s.epochs)}, {"--batch-size", std::to_string(s.batch_size)},
      {"--seed", std::to_string(s.seed)},     {"--optimizer", s.optimizer},
      {"--lr", fmt::format("{}", lr)},        {"--activation", s.activation}};
  if (s.max_steps > 0) course["--max-steps"] = std::to_string(s.max_steps);
  if (s.in_float) {
    course["--float"] = "set";
  } else {
    course.insert({{"--weight-bits", std::to_string(s.weight_bits)},
                   {"--act-bits", std::to_string(s.act_bits)},
                   {"--offset", s.offset}});
  }
  return course;
}

}  // namespace

History train(nn::Layer& net, const Digits& digits, const Settings& settings) {
  using Clock = std::chrono::steady_clock;
  const GentleStop gentle_stop;
  nn::Loader loader =
      digits.loader({.batch_size = settings.batch_size, .shuffle = true, .seed = settings.seed});
  int64_t total = settings.epochs * loader.size();
  if (settings.max_steps > 0) total = std::min(total, settings.max_steps);
  const std::unique_ptr<optim::Optimizer> optimizer = make_optimizer(net, settings);
  const auto course = course_of(settings, digits, optimizer->lr());
  optim::Schedule schedule = optim::one_cycle(*optimizer, {.total_steps = total});
  History history;

  const std::filesystem::path path = settings.output("checkpoint.safetensors");
  Checkpoint checkpoint({{"model", net},
                         {"optimizer", *optimizer},
                         {"schedule", schedule},
                         {"loader", loader},
                         {"random", default_generator()},
                         {"history", history}},
                        course);
  if (settings.resume && std::filesystem::exists(path)) {
    checkpoint.load(path);
    fmt::print(stderr, "Resuming from step {} of {}.\n", history.steps(), total);
  } else if (settings.resume) {
    fmt::print(stderr, "There is no checkpoint in {}, so training starts anew.\n", settings.out);
  }

  std::optional<Profiler> profiler;
  if (settings.profile) profiler.emplace();
  Progress progress(history.steps(), total, loader.size());
  while (history.steps() < total) {
    Clock::time_point start = Clock::now();
    for (const auto& [x, y] : loader) {
      optimizer->zero_grad();
      const Tensor logits = net(x);
      const Tensor loss = cross_entropy(logits, y);
      if (!std::isfinite(loss.item())) {
        throw Error(fmt::format("training diverged: the loss is {} at step {}; try a lower --lr",
                                loss.item(), history.steps() + 1));
      }
      backward(loss);
      optimizer->step();
      schedule.step();

      history.loss.push_back(loss.item());
      history.accuracy.push_back(100 * mean(cast(argmax(logits, 1) == y, DType::Float32)).item());
      progress.update(history.steps(), loss.item(), x.size(0));
      const Clock::time_point began = std::exchange(start, Clock::now());
      history.milliseconds.push_back(
          std::chrono::duration<float, std::milli>(start - began).count());
      if (interrupted != 0 || history.steps() == total) break;
    }
    checkpoint.save(path);
    if (interrupted != 0) {
      throw Error(fmt::format("interrupted at step {} of {}; run again with --resume to go on",
                              history.steps(), total));
    }
  }
  if (profiler) fmt::print("\n{}\n", to_string(*profiler));
  return history;
}
