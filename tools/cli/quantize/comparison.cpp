#include "cli/quantize/comparison.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "train/chance.hpp"
#include "train/divergence.hpp"

using namespace stepgrad;

namespace commands {
namespace {

constexpr int64_t kKeptBytes = int64_t{32} << 20;
constexpr double kMostDecibels = 200;
constexpr const char* kCheckPreprocessing =
    "Check that --divisor, --mean, --std and, for pictures, --resize give it values as in its "
    "training";

void append(std::vector<int64_t>& list, std::span<const int64_t> more) {
  list.insert(list.end(), more.begin(), more.end());
}

void add_powers(Comparison& result, const Tensor& output, const Tensor& in_float) {
  if (in_float.dtype() != DType::Float32) return;
  const auto given = output.read<float>();
  const auto wanted = in_float.read<float>();
  for (size_t i = 0; i < wanted.size(); ++i) {
    const double value = wanted[i];
    result.signal += value * value;
    result.noise += (given[i] - value) * (given[i] - value);
  }
}

}  // namespace

std::optional<double> Comparison::agreement() const {
  return percent_alike(answers, float_answers);
}

double Comparison::snr_db() const {
  if (noise == 0) return kMostDecibels;
  return std::clamp(10 * std::log10(signal / noise), -kMostDecibels, kMostDecibels);
}

double Comparison::score() const {
  return fit.accuracy().value_or(fit.rmse().value_or(agreement().value_or(snr_db())));
}

std::string Comparison::measure() const {
  if (fit.accuracy()) return "accuracy, %";
  if (fit.rmse()) return "RMSE";
  return agreement() ? "agreement, %" : "SNR, dB";
}

TestBench::TestBench(quant::Model float_model, SampleStream samples, bool classifier)
    : float_model_(std::move(float_model)), samples_(std::move(samples)), classifier_(classifier) {}

Tensors TestBench::float_outputs(size_t batch, const Tensors& inputs) {
  if (batch < kept_.size()) return kept_[batch];
  Tensors outputs = float_model_(inputs);
  // Even the smallest tensor takes some memory for itself.
  for (const Tensor& output : outputs) kept_bytes_ += output.numel() * int64_t{sizeof(float)} + 512;
  if (kept_bytes_ <= kKeptBytes) kept_.push_back(outputs);
  return outputs;
}

Comparison TestBench::compare(const Forward& model, int64_t samples) {
  Comparison result;
  size_t batch = 0;
  samples_.first(samples).for_each([&](const Tensors& inputs, const Tensor& targets) {
    const Tensors in_float = float_outputs(batch++, inputs);
    const Tensors outputs = model ? model(inputs) : in_float;
    for (size_t i = 0; i < outputs.size(); ++i) add_powers(result, outputs[i], in_float[i]);
    if (!std::isfinite(result.signal)) {
      throw Error(fmt::format("the float model gives NaN or infinity on the test samples. {}",
                              kCheckPreprocessing));
    }
    train::expect_finite("the error of the outputs", result.noise);
    result.samples += inputs[0].size(0);
    result.fit.add(outputs[0], targets);
    result.float_fit.add(in_float[0], targets);
    if (!classifier_) return;
    append(result.answers, classes_of(outputs[0]));
    append(result.float_answers, classes_of(in_float[0]));
  });
  if (!classifier_ && result.fit.accuracy()) {
    result.answers = result.fit.answers();
    result.float_answers = result.float_fit.answers();
  }
  return result;
}

void warn_if_float_model_guesses(const Comparison& result) {
  // The share of the way from a guess to a perfect score that any trained model should cover.
  constexpr double kLeast = 0.1;
  if (const std::optional<double> accuracy = result.float_fit.accuracy()) {
    const train::Chance chance(result.float_fit.labels());
    const double least = chance.percent + kLeast * (100 - chance.percent);
    if (chance.is_beaten_by(*accuracy) && *accuracy >= least) return;
    const std::string finding =
        *accuracy < least
            ? "is near chance, which usually means wrong preprocessing"
            : fmt::format("may be near chance, as {} test samples are too few to tell",
                          result.samples);
    fmt::print(stderr,
               "Warning: the float model's {:.2f}% {}; always naming the commonest class gives "
               "{:.2f}%. {}, and that the classes are in the order of its outputs.\n",
               *accuracy, finding, chance.percent, kCheckPreprocessing);
  } else if (const std::optional<double> rmse = result.float_fit.rmse()) {
    const double guess = result.float_fit.rmse_of_mean();
    if (guess == 0 || *rmse * *rmse <= (1 - kLeast) * guess * guess) return;
    fmt::print(stderr,
               "Warning: the float model's RMSE of {:.4g} is near chance or worse; always giving "
               "the targets' mean has {:.4g}. That usually means wrong preprocessing. {}, and "
               "that the targets are in the units of its output.\n",
               *rmse, guess, kCheckPreprocessing);
  }
}

}  // namespace commands
