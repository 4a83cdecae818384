#pragma once

#include <stepgrad/quant/model.hpp>

#include "cli/quantize/sample_stream.hpp"
#include "cli/task.hpp"
#include "train/trainer.hpp"

namespace commands {

struct Objectives {
  train::Objective training;
  train::Objective judging;  ///< The targets' term alone, if there are targets.
};

/// The objective of learning from a float model's outputs, and from the targets if there are any.
/// A few training `samples` show the scale of each output. `data` must outlive the result.
Objectives distillation(const stepgrad::quant::Model& teacher, Task task,
                        const datasets::ModelData& data, const SampleStream& samples);

}  // namespace commands
