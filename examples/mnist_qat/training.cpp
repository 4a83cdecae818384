#include "mnist_qat/training.hpp"

#include <fmt/format.h>

#include <chrono>
#include <cmath>
#include <csignal>
#include <optional>

#include "mnist_qat/divergence.hpp"
#include "mnist_qat/lone_images.hpp"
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

// Only rank 0's model is kept, so nothing else would show that the others had drifted from it.
void expect_same_on_all_ranks(const nn::Layer& net) {
  if (distributed::size() == 1) return;
  Tensors state;
  for (const auto& entry : net.state_dict().tensors) state.push_back(entry.second);
  const Tensor own = tensor<int64_t>({static_cast<int64_t>(datasets::checksum(state))});
  if (distributed::broadcast(own).item<int64_t>() != own.item<int64_t>()) {
    throw Error(
        fmt::format("the model on rank {} differs from that on rank 0", distributed::rank()));
  }
}

// What a step found on all ranks together.
struct Outcome {
  int64_t images = 0;
  float loss = 0;
  float accuracy = 0;
  bool stop = false;
};

Outcome outcome_of(const Tensor& logits, const Tensor& labels, const Tensor& loss) {
  const auto images = static_cast<double>(labels.numel());
  std::vector<double> sums = {images, 0, 0, static_cast<double>(interrupted)};
  // The mean loss of an empty share is NaN.
  if (images > 0) {
    sums[1] = loss.item() * images;
    sums[2] = sum(cast(argmax(logits, 1) == labels, DType::Float32)).item();
  }
  sums = distributed::all_reduce(tensor(sums)).to_vector<double>();
  return {static_cast<int64_t>(sums[0]), static_cast<float>(sums[1] / sums[0]),
          static_cast<float>(100 * sums[2] / sums[0]), sums[3] > 0};
}

// All that decides the course of a run. The data may move between runs, but not change.
std::map<std::string, std::string> course_of(const Settings& s, const datasets::Samples& samples,
                                             double lr) {
  std::map<std::string, std::string> course = {
      {"--data", samples.fingerprint()},      {"--model", s.model},
      {"--epochs", std::to_string(s.epochs)}, {"--batch-size", std::to_string(s.batch_size)},
      {"--seed", std::to_string(s.seed)},     {"--optimizer", s.optimizer},
      {"--lr", fmt::format("{}", lr)},        {"--activation", s.activation}};
  if (s.max_steps > 0) course["--max-steps"] = std::to_string(s.max_steps);
  if (s.sync_batch_norm) course["--sync-batch-norm"] = "set";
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

History train(nn::Layer& net, const datasets::Samples& samples, const Settings& settings) {
  using Clock = std::chrono::steady_clock;
  using Milliseconds = std::chrono::duration<float, std::milli>;
  const bool leads = distributed::rank() == 0;
  const GentleStop gentle_stop;
  nn::Loader loader = samples.loader(
      {.batch_size = settings.batch_size, .shuffle = true, .seed = settings.seed, .shard = true});
  int64_t total = settings.epochs * loader.size();
  if (settings.max_steps > 0) total = std::min(total, settings.max_steps);
  const std::unique_ptr<optim::Optimizer> optimizer = make_optimizer(net, settings);
  const auto course = course_of(settings, samples, optimizer->lr());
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
  // Rank 0 decides, so that a rank which cannot see the file fails instead of starting anew.
  const bool found = settings.resume && leads && std::filesystem::exists(path);
  if (distributed::broadcast(tensor<bool>({found})).item<bool>()) {
    checkpoint.load(path);
    if (leads) fmt::print(stderr, "Resuming from step {} of {}.\n", history.steps(), total);
  } else if (settings.resume && leads) {
    fmt::print(stderr, "There is no checkpoint in {}, so training starts anew.\n", settings.out);
  }

  std::optional<Profiler> profiler;
  if (settings.profile && leads) profiler.emplace();
  Progress progress(history.steps(), total, loader.size());
  LoneImages lone(net);
  Outcome outcome;
  while (history.steps() < total && !outcome.stop) {
    Clock::time_point start = Clock::now();
    for (const nn::Example& batch : loader) {
      const int64_t step = history.steps();
      lone.images = std::min(settings.batch_size,
                             samples.size() - step % loader.size() * settings.batch_size);
      optimizer->zero_grad();
      outcome = unless_diverged(step + 1, [&] {
        const Tensor logits = net(batch.input);
        const Tensor loss = cross_entropy(logits, batch.target);
        backward(loss * loader.loss_weight());
        // Any wait for a slower rank falls here, so the time of the exchange below is its own.
        const Outcome found = outcome_of(logits, batch.target, loss);
        if (leads) expect_finite("the loss", found.loss);
        return found;
      });
      if (!std::isfinite(outcome.loss)) return history;
      const Clock::time_point before_exchange = Clock::now();
      nn::average_gradients(net);
      history.exchange_milliseconds.push_back(Milliseconds(Clock::now() - before_exchange).count());
      optimizer->step();
      schedule.step();

      history.loss.push_back(outcome.loss);
      history.accuracy.push_back(outcome.accuracy);
      if (leads) progress.update(history.steps(), outcome.loss, outcome.images);
      const Clock::time_point began = std::exchange(start, Clock::now());
      history.milliseconds.push_back(Milliseconds(start - began).count());
      if (outcome.stop || history.steps() == total) break;
    }
    checkpoint.save(path);
  }
  expect_same_on_all_ranks(net);
  if (outcome.stop && leads) {
    throw Error(fmt::format("interrupted at step {} of {}; run again with --resume to go on",
                            history.steps(), total));
  }
  if (profiler) fmt::print("\n{}\n", to_string(*profiler));
  return history;
}
