#include "cli/task.hpp"

#include "data/for_model/shapes.hpp"
#include "data/keys.hpp"

using datasets::sample_size;
using datasets::keys::kPredicts;

namespace commands {
namespace {

constexpr const char* kClasses = "classes";
constexpr const char* kValues = "values";

}  // namespace

int64_t class_count(const datasets::Consumer& model) {
  return model.outputs.size() == 1 ? datasets::class_count(model.outputs) : 0;
}

bool gives_one_value(const datasets::Consumer& model) {
  return model.outputs.size() == 1 && datasets::output_size(model.outputs) == 1;
}

Task task_of(const datasets::Consumer& model, bool ended_in_softmax) {
  if (class_count(model) == 0) return Task::Values;
  if (const auto found = model.metadata.find(kPredicts); found != model.metadata.end())
    return found->second == kValues ? Task::Values : Task::Classes;
  if (ended_in_softmax) return Task::Classes;
  const bool reconstructs = sample_size(model.inputs) == sample_size(model.outputs);
  return reconstructs ? Task::Values : Task::ProbablyClasses;
}

void record(Task task, datasets::Metadata& metadata) {
  if (task != Task::ProbablyClasses)
    metadata[kPredicts] = task == Task::Classes ? kClasses : kValues;
}

}  // namespace commands
