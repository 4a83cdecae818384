#pragma once

#include <cstdint>

#include "data/for_model/model_data.hpp"

// What a model's outputs mean.
namespace commands {

enum class Task : uint8_t {
  Classes,          ///< The first output holds logits.
  ProbablyClasses,  ///< It has their shape, and nothing else is known.
  Values,
};

/// K for a model whose one output is float32 [N, K] or [N, K, 1, 1], if that is 2 or more; else 0.
int64_t class_count(const datasets::Consumer& model);

/// Whether a model's one output is one float32 number for each sample.
bool gives_one_value(const datasets::Consumer& model);

/// The task as far as the model itself shows it.
Task task_of(const datasets::Consumer& model, bool ended_in_softmax);

/// Notes a task in a model's metadata, where `task_of` finds it.
void record(Task task, datasets::Metadata& metadata);

}  // namespace commands
