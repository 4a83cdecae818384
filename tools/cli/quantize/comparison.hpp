#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include <stepgrad/quant/model.hpp>

#include "cli/quantize/sample_stream.hpp"
#include "cli/target_fit.hpp"

namespace commands {

/// How a model did on test samples, and how near it came to the float model.
struct Comparison {
  /// The share of samples with the float model's answer, in percent, for a classifier.
  std::optional<double> agreement() const;
  /// Of all outputs together, within 200 dB either way.
  double snr_db() const;
  /// The best single number that there is: accuracy, RMSE, agreement or SNR.
  double score() const;
  /// Which that is, such as "accuracy, %".
  std::string measure() const;

  int64_t samples = 0;
  TargetFit fit;
  TargetFit float_fit;
  double signal = 0;  ///< The sum of the squares of the float model's outputs.
  double noise = 0;   ///< That of the differences from them.
  // A classifier's, for each sample. One output for targets of 0 or 1 makes a classifier too.
  std::vector<int64_t> answers;
  std::vector<int64_t> float_answers;
};

/// Compares models with the float one on the test samples, batch by batch.
class TestBench {
 public:
  using Forward = std::function<stepgrad::Tensors(const stepgrad::Tensors&)>;

  TestBench(stepgrad::quant::Model float_model, SampleStream samples, bool classifier);

  int64_t size() const { return samples_.size(); }
  /// The float model against itself. Outputs that are not finite are an error.
  Comparison measure_float() { return compare(nullptr, size()); }
  /// Measures a model on about so many of the samples, which are the same each time.
  Comparison compare(const Forward& model, int64_t samples);

 private:
  stepgrad::Tensors float_outputs(size_t batch, const stepgrad::Tensors& inputs);

  stepgrad::quant::Model float_model_;
  SampleStream samples_;
  bool classifier_;
  // The float outputs of the first batches, up to a fixed number of bytes.
  std::vector<stepgrad::Tensors> kept_;
  int64_t kept_bytes_ = 0;
};

/// Warns on stderr if the float model does about as well as guessing would.
void warn_if_float_model_guesses(const Comparison& result);

}  // namespace commands
