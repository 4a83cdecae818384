#include "train/trainer.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <chrono>
#include <cmath>
#include <csignal>
#include <optional>

#include <stepgrad/stepgrad.hpp>

#include "data/checksum.hpp"
#include "train/batch_norm_fallback.hpp"
#include "train/divergence.hpp"
#include "train/evaluation_mode.hpp"
#include "train/output_folder.hpp"
#include "train/progress.hpp"

using namespace stepgrad;

namespace train {
namespace {

volatile std::sig_atomic_t interrupted = 0;

// While one lives, Ctrl-C and SIGTERM only ask the training to stop.
struct StopOnSignal {
  StopOnSignal() {
    interrupted = 0;
    handle([](int) { interrupted = 1; });
  }
  StopOnSignal(const StopOnSignal&) = delete;
  StopOnSignal& operator=(const StopOnSignal&) = delete;
  ~StopOnSignal() { handle(SIG_DFL); }

  static void handle(void (*handler)(int)) {
    std::signal(SIGINT, handler);
    std::signal(SIGTERM, handler);
  }
};

double peak_rate(const Options& options) {
  if (options.lr > 0) return options.lr;
  return options.optimizer == "sgd" ? 0.1 : 6e-3;
}

template <class Optimizer, class Settings>
std::unique_ptr<optim::Optimizer> optimizer_of(const nn::Layer& net, Settings settings,
                                               const Options& options) {
  settings.weight_decay = options.weight_decay.value_or(settings.weight_decay);
  Tensors usual;
  std::vector<std::pair<Tensor, double>> slowed;
  for (const Tensor& parameter : net.parameters()) {
    const double share = options.rate_share ? options.rate_share(parameter) : 1;
    if (share == 1)
      usual.push_back(parameter);
    else
      slowed.emplace_back(parameter, share);
  }
  auto optimizer = std::make_unique<Optimizer>(usual, settings);
  for (const auto& [parameter, share] : slowed) {
    Settings own = settings;
    own.lr *= share;
    optimizer->add_group({parameter}, own);
  }
  return optimizer;
}

std::unique_ptr<optim::Optimizer> make_optimizer(const nn::Layer& net, const Options& options) {
  const double lr = peak_rate(options);
  if (options.optimizer == "sgd") {
    return optimizer_of<optim::SGD>(
        net, optim::SGDOptions{.lr = lr, .momentum = 0.9, .weight_decay = 1e-4}, options);
  }
  return optimizer_of<optim::AdamW>(net, optim::AdamWOptions{.lr = lr, .weight_decay = 0.1},
                                    options);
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
struct StepOutcome {
  int64_t samples = 0;
  float loss = 0;
  float accuracy = 0;
  bool stop = false;
};

StepOutcome outcome_of(const Score& score, int64_t own_samples) {
  const auto samples = static_cast<double>(own_samples);
  // The mean loss of an empty share is NaN.
  const double loss = samples > 0 ? score.loss.item() * samples : 0;
  const Tensor own = tensor<double>(
      {samples, loss, score.correct.value_or(NAN), static_cast<double>(interrupted)});
  const auto sums = distributed::all_reduce(own).read<double>();
  return {.samples = static_cast<int64_t>(sums[0]),
          .loss = static_cast<float>(sums[1] / sums[0]),
          .accuracy = static_cast<float>(100 * sums[2] / sums[0]),
          .stop = sums[3] > 0};
}

// Released checkpoints hold these names and spellings.
std::map<std::string, std::string> checkpoint_settings(const Options& options) {
  std::map<std::string, std::string> settings = options.settings;
  settings["--epochs"] = std::to_string(options.epochs);
  settings["--batch-size"] = std::to_string(options.batch_size);
  settings["--seed"] = std::to_string(options.seed);
  settings["--optimizer"] = options.optimizer;
  settings["--lr"] = fmt::format("{}", peak_rate(options));
  if (options.max_steps > 0) settings["--max-steps"] = std::to_string(options.max_steps);
  if (!options.augmentation.kinds.empty())
    settings["--augment"] = fmt::format("{}", fmt::join(options.augmentation.kinds, ","));
  return settings;
}

std::filesystem::path checkpoint_path(const Options& options) {
  return std::filesystem::path(options.out) / kCheckpointFile;
}

int64_t total_steps(const Options& options, int64_t steps_per_epoch) {
  if (options.epochs == 0) return options.max_steps;
  const int64_t whole = options.epochs * steps_per_epoch;
  return options.max_steps > 0 ? std::min(whole, options.max_steps) : whole;
}

double test_score(nn::Layer& net, const Test& test) {
  const distributed::Alone alone;
  const NoGrad unrecorded;
  const EvaluationMode evaluating(net);
  return test.score(net);
}

}  // namespace

void expect_resumable(const Options& options) {
  const std::filesystem::path path = checkpoint_path(options);
  if (!options.resume || !std::filesystem::exists(path)) return;
  const auto settings = checkpoint_settings(options);
  StateDict saved;
  try {
    saved = load_safetensors(path);
  } catch (const Error& error) {
    throw Error(fmt::format("{}; leave out --resume to start anew", error.what()));
  }
  // Loading compares the settings before any part, and its error lists the differences.
  if (saved.under("settings").metadata != settings) Checkpoint({}, settings).load(path);
}

std::string workers() {
  const int ranks = distributed::size();
  return fmt::format("{}{} thread{}", ranks == 1 ? "" : fmt::format("{} ranks of ", ranks),
                     num_threads(), num_threads() == 1 ? "" : "s");
}

double count_correct(const Tensor& logits, const Tensor& labels) {
  return logits.numel() == 0 ? 0 : sum(cast(argmax(logits, 1) == labels, DType::Float32)).item();
}

Objective classification(float label_smoothing) {
  return [label_smoothing](nn::Layer& net, const nn::Example& batch) {
    const Tensor logits = net(batch.input);
    return Score{cross_entropy(logits, batch.target, {.label_smoothing = label_smoothing}),
                 count_correct(logits, batch.target)};
  };
}

History fit(nn::Layer& net, const std::shared_ptr<const nn::Dataset>& data,
            const Objective& objective, const Options& options) {
  using Clock = std::chrono::steady_clock;
  using Milliseconds = std::chrono::duration<float, std::milli>;
  const bool leads = distributed::rank() == 0;
  const StopOnSignal stop_on_signal;
  std::optional<RoundedGradients> rounded;
  if (options.rounded_gradients) rounded.emplace();
  nn::Loader loader(data, {.batch_size = options.batch_size,
                           .shuffle = true,
                           .seed = options.seed,
                           .transforms = transforms_for(options.augmentation),
                           .shard = true});
  const int64_t total = total_steps(options, loader.size());
  const std::unique_ptr<optim::Optimizer> optimizer = make_optimizer(net, options);
  optim::Schedule schedule = optim::one_cycle(*optimizer, {.total_steps = total});
  History history;

  const std::filesystem::path path = checkpoint_path(options);
  Checkpoint checkpoint({{"model", net},
                         {"optimizer", *optimizer},
                         {"schedule", schedule},
                         {"loader", loader},
                         {"random", default_generator()},
                         {"history", history}},
                        checkpoint_settings(options));
  // Rank 0 decides, so that a rank which cannot see the file fails instead of starting anew.
  const bool found = options.resume && leads && std::filesystem::exists(path);
  if (distributed::broadcast(tensor<bool>({found})).item<bool>()) {
    checkpoint.load(path);
    if (leads) fmt::print(stderr, "Resuming from step {} of {}.\n", history.steps(), total);
  } else if (options.resume && leads) {
    fmt::print(stderr, "There is no checkpoint in {}, so training starts anew.\n", options.out);
  }

  std::optional<Profiler> profiler;
  if (options.profile && leads) profiler.emplace();
  Progress progress(history.steps(), total, loader.size(), options.sample_noun);
  BatchNormFallback fallback(net);
  const auto score_finished_epoch = [&] {
    const int64_t steps = history.steps();
    const int64_t epoch = (steps + loader.size() - 1) / loader.size();
    const bool finished = steps % loader.size() == 0 || steps == total;
    // A profile is of the training alone.
    if (!options.test.score || !leads || profiler || !finished) return;
    if (std::ssize(history.test_scores) >= epoch) return;
    const double score = unless_diverged(steps, [&] { return test_score(net, options.test); });
    history.test_scores.resize(epoch, NAN);
    history.test_scores.back() = static_cast<float>(score);
    progress.tested(epoch, options.test.measure, score);
  };
  // A run that is asked to stop writes its checkpoint at once, and leaves the score to the next.
  score_finished_epoch();
  StepOutcome outcome;
  while (history.steps() < total && !outcome.stop) {
    Clock::time_point start = Clock::now();
    for (const nn::Example& batch : loader) {
      const int64_t step = history.steps();
      fallback.samples =
          std::min(options.batch_size, data->size() - step % loader.size() * options.batch_size);
      optimizer->zero_grad();
      outcome = unless_diverged(step + 1, [&] {
        const Score score = objective(net, batch);
        backward(score.loss * loader.loss_weight());
        // Any wait for a slower rank falls here, so the time of the exchange below is its own.
        const StepOutcome found = outcome_of(score, batch.input.size(0));
        if (leads) expect_finite("the loss", found.loss);
        return found;
      });
      if (!std::isfinite(outcome.loss)) return history;
      const Clock::time_point before_exchange = Clock::now();
      nn::average_gradients(net);
      history.exchange_milliseconds.push_back(Milliseconds(Clock::now() - before_exchange).count());
      optimizer->step();
      schedule.step();
      if (options.after_update)
        options.after_update(static_cast<double>(step + 1) / static_cast<double>(total));

      history.loss.push_back(outcome.loss);
      history.accuracy.push_back(outcome.accuracy);
      if (leads) progress.update(history.steps(), outcome.loss, outcome.samples);
      const Clock::time_point began = std::exchange(start, Clock::now());
      history.milliseconds.push_back(Milliseconds(start - began).count());
      if (outcome.stop || history.steps() == total) break;
    }
    if (!outcome.stop) score_finished_epoch();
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

}  // namespace train
