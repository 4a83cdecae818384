#pragma once

#include <memory>
#include <string>

#include "cli/quantize/comparison.hpp"
#include "train/trainer.hpp"

namespace commands {

/// Training samples that training does not get, and that judge whether it has done any good.
class HeldOut {
 public:
  /// How a model did on them.
  struct Result {
    double loss = 0;
    Comparison comparison;
  };

  /// Takes a tenth of the stream from its end, which calibration reaches last, and 1,000 at most.
  HeldOut(const SampleStream& training, stepgrad::quant::Model float_model, bool classifier);

  /// The other samples.
  const std::shared_ptr<const stepgrad::nn::Dataset>& rest() const { return rest_; }
  /// Measures on the calling rank alone.
  Result measure(stepgrad::nn::Layer& net, const train::Objective& objective);

 private:
  SampleStream samples_;
  std::shared_ptr<const stepgrad::nn::Dataset> rest_;
  TestBench bench_;
};

/// A sentence with both results.
std::string change_text(const HeldOut::Result& start, const HeldOut::Result& trained);

/// Whether the loss has fallen and any accuracy has not, or the accuracy has risen beyond chance.
bool is_better(const HeldOut::Result& trained, const HeldOut::Result& start);

}  // namespace commands
