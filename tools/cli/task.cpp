#include "cli/task.hpp"

#include <algorithm>

#include "cli/given_model.hpp"

using namespace stepgrad;

namespace commands {
namespace {

constexpr const char* kTaskKey = "predicts";
constexpr const char* kClasses = "classes";
constexpr const char* kValues = "values";

// The length of the one output, if that is a row of floats for each sample; else 0.
int64_t row_length(const datasets::Consumer& model) {
  if (model.outputs.size() != 1 || model.outputs[0].dtype != DType::Float32) return 0;
  const Shape& shape = model.outputs[0].shape;
  if (shape.empty() || shape[0] != -1) return 0;
  const auto long_axes =
      std::count_if(shape.begin() + 1, shape.end(), [](int64_t size) { return size != 1; });
  return long_axes <= 1 && std::ranges::count(shape, -1) == 1 ? sample_size(model.outputs) : 0;
}

}  // namespace

int64_t class_count(const datasets::Consumer& model) {
  const int64_t length = row_length(model);
  return length > 1 ? length : 0;
}

bool gives_one_value(const datasets::Consumer& model) { return row_length(model) == 1; }

Task task_of(const datasets::Consumer& model, bool ended_in_softmax) {
  if (class_count(model) == 0) return Task::Values;
  if (const auto found = model.metadata.find(kTaskKey); found != model.metadata.end())
    return found->second == kValues ? Task::Values : Task::Classes;
  if (ended_in_softmax) return Task::Classes;
  const bool reconstructs = sample_size(model.inputs) == sample_size(model.outputs);
  return reconstructs ? Task::Values : Task::ProbablyClasses;
}

void record(Task task, datasets::Metadata& metadata) {
  if (task != Task::ProbablyClasses)
    metadata[kTaskKey] = task == Task::Classes ? kClasses : kValues;
}

}  // namespace commands
