#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include <stepgrad/nn/data.hpp>
#include <stepgrad/nn/layer.hpp>

#include "train/augment.hpp"
#include "train/history.hpp"

/// The trainer behind the programs. This is no part of the API.
namespace train {

/// How a model did on one batch.
struct Score {
  stepgrad::Tensor loss;               ///< The mean over the samples.
  std::optional<double> correct = {};  ///< The number of right answers, if there is such a thing.
};

/// Runs a model on a batch. Among several ranks, a rank's share of it may be empty.
using Objective =
    std::function<Score(stepgrad::nn::Layer& net, const stepgrad::nn::Example& batch)>;

/// The samples whose largest logit is that of their label.
double count_correct(const stepgrad::Tensor& logits, const stepgrad::Tensor& labels);

/// The objective for logits [N, classes] and int64 labels [N]: cross-entropy.
Objective classification(float label_smoothing);

/// How to score a model after each epoch. Rank 0 does so alone, in evaluation mode.
struct Test {
  std::string measure = {};  ///< Such as "accuracy, %".
  std::function<double(stepgrad::nn::Layer& net)> score = {};
};

/// Messages and checkpoints name these as flags, such as --batch-size.
struct Options {
  int64_t epochs = 3;               ///< 0 for as many as `max_steps` takes.
  int64_t max_steps = 0;            ///< 0 for no limit.
  int64_t batch_size = 128;         ///< On all ranks together.
  uint64_t seed = 0;                ///< Of the order of the data.
  std::string optimizer = "adamw";  ///< Or "sgd".
  double lr = 0;            ///< The peak of a one-cycle schedule; 0 for the optimizer's default.
  std::string out = "out";  ///< An existing folder for the checkpoint.
  bool resume = false;
  bool profile = false;
  std::string sample_noun = "samples";  ///< In the plural.
  /// All else that decides the result, by flag. A checkpoint with other settings is refused.
  std::map<std::string, std::string> settings = {};
  std::optional<double> weight_decay = {};  ///< In place of the optimizer's default.
  /// The share of `lr` that a parameter gets, judged before any checkpoint is loaded.
  std::function<double(const stepgrad::Tensor&)> rate_share = {};
  /// Runs on all ranks after each update, and is told how far training has come, from 0 to 1.
  std::function<void(double progress)> after_update = {};
  Augmentation augmentation = {};
  Test test = {};
  /// Whether it trains under RoundedGradients. A checkpoint resumes either way.
  bool rounded_gradients = true;
};

/// Throws at once if `fit` would refuse the checkpoint in `out` for its settings.
void expect_resumable(const Options& options);

/// Such as "2 ranks of 4 threads", or "1 thread".
std::string workers();

/// Trains a model in the mode that it is in, from a checkpoint if asked. It writes one after each
/// epoch, and before it throws on Ctrl-C or SIGTERM. What stops all ranks alike is thrown on rank 0
/// alone, to be told once.
History fit(stepgrad::nn::Layer& net, const std::shared_ptr<const stepgrad::nn::Dataset>& data,
            const Objective& objective, const Options& options);

}  // namespace train
