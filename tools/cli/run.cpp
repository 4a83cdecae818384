// `stepgrad run`: from .npy files, pictures and datasets to .npy files, classes or values.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include <stepgrad/stepgrad.hpp>

#include "cli/commands.hpp"
#include "cli/target_fit.hpp"
#include "cli/task.hpp"
#include "core/fail.hpp"
#include "data/text.hpp"
#include "train/progress.hpp"

using namespace stepgrad;
using detail::fail;

namespace commands {
namespace {

Tensor load_array(const std::string& path, const quant::ValueInfo& wanted) {
  Tensor x = load_npy(path);
  // Reals convert, but integers do not: they are most likely pixels that were never scaled.
  const bool real = x.dtype() == DType::Float64 || x.dtype() == DType::Float16;
  if (real && wanted.dtype == DType::Float32) x = cast(x, DType::Float32);
  if (x.dtype() != DType::Float32 && wanted.dtype == DType::Float32) {
    fail(path,
         "it is {} {}, but the model takes float32 {}; save normalized values as float32, or give "
         "the file as --data to have it preprocessed",
         to_string(x.dtype()), to_string(x.shape()), to_string(wanted.shape));
  }
  if (x.dtype() == DType::Float32 &&
      !std::ranges::all_of(x.read<float>(), [](float value) { return std::isfinite(value); })) {
    throw Error(path + ": it holds NaN or infinity");
  }
  const bool lacks_channel = x.rank() == 3 && wanted.shape == Shape{-1, 1, x.size(1), x.size(2)};
  return lacks_channel ? unsqueeze(x, 1) : x;
}

// A flag that would change nothing about .npy files must not seem to have done so.
void refuse_flags_for_arrays(const std::string& path, const datasets::Request& request) {
  request.refuse_picture_flags(path);
  if (request.sets_preprocessing() || request.options.pixel_max > 0) {
    fail(path,
         "a .npy input holds values that are normalized already; give the file as --data to have "
         "--divisor, --mean, --std, --resize or --pixel-max applied");
  }
}

// The arguments of one call, from a picture or a .npy file for each input.
Tensors load_inputs(const datasets::Consumer& model, std::span<const std::string> paths,
                    const datasets::Request& request) {
  Tensors given;
  datasets::Notes notes;
  bool any_picture = false;
  for (size_t i = 0; i < paths.size(); ++i) {
    const bool picture = datasets::is_picture(paths[i]);
    given.push_back(picture ? datasets::read_picture_for(model, i, paths[i], request, notes)
                            : load_array(paths[i], model.inputs[i]));
    any_picture = any_picture || picture;
  }
  if (!any_picture) refuse_flags_for_arrays(paths[0], request);
  for (const std::string& note : notes) fmt::print(stderr, "{}\n", note);
  return given;
}

// Prints a line for each sample, or gathers the outputs for their files.
class Answers {
 public:
  Answers(GivenModel& model, const RunOptions& options)
      : paths_(options.outputs),
        results_(paths_.size()),
        one_call_(options.inputs.size() == model.interface().inputs.size()) {
    if (!prints()) return;
    const datasets::Consumer& interface = model.interface();
    const int64_t classes = class_count(interface);
    if (classes == 0) return;
    // The first release took every row of outputs for logits.
    if (task_of(interface, model.drop_final_softmax()) != Task::Values ||
        (!interface.is_onnx && datasets::guesses_pixels(interface, {}))) {
      class_names_ = datasets::class_names(interface.metadata, classes);
    }
  }

  bool prints() const { return paths_.empty(); }
  // Whether the outputs of one call go into files as they are, and need no axis of samples.
  bool keeps_shapes() const { return !prints() && one_call_; }

  void take(const Tensors& outputs, const std::function<std::string(int64_t)>& name_of) {
    for (size_t i = 0; i < results_.size(); ++i) results_[i].push_back(outputs[i]);
    if (!prints() || outputs[0].numel() == 0) return;
    const Tensor rows = reshape(outputs[0], {outputs[0].size(0), -1});
    const std::vector<std::string> lines =
        class_names_.empty() ? value_lines(rows) : class_lines(rows);
    for (int64_t i = 0; i < std::ssize(lines); ++i) fmt::print("{}: {}\n", name_of(i), lines[i]);
  }

  void write() const {
    for (size_t i = 0; i < results_.size(); ++i)
      save_npy(results_[i].size() == 1 ? results_[i][0] : concat(results_[i]), paths_[i]);
  }

 private:
  std::vector<std::string> class_lines(const Tensor& logits) const {
    const std::vector<int64_t> classes = classes_of(logits);
    const auto shares = softmax(logits, 1).read<float>();
    std::vector<std::string> lines(classes.size());
    for (size_t i = 0; i < lines.size(); ++i) {
      lines[i] = fmt::format("{} ({:.1f}%)", datasets::printable(class_names_[classes[i]]),
                             100 * shares[i * class_names_.size() + classes[i]]);
    }
    return lines;
  }

  static std::vector<std::string> value_lines(const Tensor& rows) {
    const auto values = rows.read<float>();
    const size_t length = rows.size(1);
    std::vector<std::string> lines(rows.size(0));
    for (size_t i = 0; i < lines.size(); ++i)
      lines[i] = fmt::format("{}", fmt::join(values.subspan(i * length, length), " "));
    return lines;
  }

  std::vector<std::string> paths_;
  std::vector<Tensors> results_;
  bool one_call_;
  std::vector<std::string> class_names_;
};

void run_on_files(const GivenModel& model, std::span<const std::string> paths,
                  const datasets::Request& request, Answers& answers) {
  const Tensors given = load_inputs(model.interface(), paths, request);
  Tensors outputs;
  try {
    outputs = answers.keeps_shapes() ? model(given) : model.by_sample(given);
  } catch (const Error& error) {
    if (paths.size() > 1) throw;
    fail(paths[0], "{}", error.what());
  }
  const std::string name = datasets::printable(paths[0]);
  answers.take(outputs, [&](int64_t i) {
    return outputs[0].size(0) == 1 ? name : fmt::format("{}[{}]", name, i);
  });
}

void run_on_dataset(const GivenModel& model, const datasets::Request& request, Answers& answers) {
  const int64_t batch_size = model.samples_per_call();
  const datasets::ModelData data = datasets::read_inputs_for(model.interface(), request);
  for (const std::string& note : data.notes) fmt::print(stderr, "{}\n", note);
  train::PassProgress progress(data.test.samples->size());
  nn::Loader loader(data.test.samples, {.batch_size = batch_size});
  int64_t first = 0;
  for (const nn::Example& batch : loader) {
    answers.take(model.by_sample(data.arguments(batch.input)),
                 [&](int64_t i) { return data.test.name_of(first + i); });
    first += batch.input.size(0);
    // Printed lines are progress enough, and a bar would get between them.
    if (!answers.prints()) progress.advance(batch.input.size(0));
  }
}

}  // namespace

bool has_printable_answers(const GivenModel& model) {
  return class_count(model.interface()) > 0 || gives_one_value(model.interface());
}

void run(GivenModel& model, const RunOptions& options) {
  Answers answers(model, options);
  if (!options.request.data.empty()) run_on_dataset(model, options.request, answers);
  // A model of one input takes any number of files, one after another.
  const size_t count = model.interface().inputs.size();
  for (std::span<const std::string> left = options.inputs; !left.empty();) {
    const bool dataset = (count == 1 || left.size() == 1) && datasets::is_dataset(left[0]);
    if (dataset) {
      datasets::Request request = options.request;
      request.data = left[0];
      run_on_dataset(model, request, answers);
    } else {
      run_on_files(model, left.first(count), options.request, answers);
    }
    left = left.subspan(dataset ? 1 : count);
  }
  answers.write();
}

}  // namespace commands
