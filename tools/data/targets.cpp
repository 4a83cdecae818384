#include "data/targets.hpp"

#include <algorithm>
#include <cmath>

#include <stepgrad/autograd/shape.hpp>

#include "core/fail.hpp"
#include "data/input_arrays.hpp"
#include "data/keys.hpp"
#include "data/shapes.hpp"
#include "data/text.hpp"

using namespace stepgrad;
using detail::fail;

namespace datasets {
namespace {

using Names = std::vector<std::string>;

bool all_values(const Tensor& values, bool (*test)(double)) {
  bool all = true;
  visit_values(values, [&](std::span<const double> some, int64_t /*first*/) {
    all = all && std::ranges::all_of(some, test);
  });
  return all;
}

bool is_whole(double value) { return value == std::trunc(value); }
bool is_share(double value) { return value >= 0 && value <= 1; }

std::string output_of(const Intake& intake) {
  const std::vector<quant::ValueInfo>& outputs = intake.model.outputs;
  return fmt::format("the model's {}output is {}", outputs.size() > 1 ? "first " : "",
                     outputs.empty() ? "absent" : to_string(outputs[0].shape));
}

void drop_targets(Stored& stored, Intake& intake, const std::string& what) {
  intake.note(fmt::format("Left out {}, since {}.", what, output_of(intake)));
  stored.targets = {};
  stored.labels.reset();
}

void take_labels(Stored& stored) {
  const Tensor& y = stored.targets.values;
  const Tensor rows = reshape(y, {y.size(0), sample_size(y.shape())});
  if (stored.lines.empty() || rows.size(1) > 1) {
    stored.labels = labels_of({stored.targets.source, rows}, "sample");
  } else {
    stored.labels.emplace(stored.source, "line");
    const auto values = cast(rows, DType::Float64).read<double>();
    for (size_t i = 0; i < values.size(); ++i)
      stored.labels->add(fmt::format("{}", values[i]), stored.lines[i]);
  }
  stored.targets = {};
}

void take_reals(Stored& stored, const Fit& reals, Intake& intake) {
  const bool one = intake.output_size() == 1;
  if (one ? all_values(reals.values, is_whole)
          : intake.class_count() > 0 && all_values(reals.values, is_share)) {
    intake.note(one ? "The model has one output value, so the targets are taken as real values, "
                      "though they are whole numbers."
                    : "The targets have the output's shape and are not one-hot, so they are taken "
                      "as real values; for classes, give each sample's label.");
  }
  if (reals.change != nullptr && !one) {
    intake.note(fmt::format("The targets {}, from {} to the model's {}.", reals.change,
                            to_string(batch_shape(stored.targets.values.shape(), -1)),
                            to_string(intake.model.outputs[0].shape)));
  }
  stored.targets.values = cast(reals.values, DType::Float32);
}

void settle_numbers(Stored& stored, Intake& intake) {
  const std::string& source = stored.targets.source;
  Tensor& y = stored.targets.values;
  if (y.rank() == 0 || y.size(0) != stored.size() || y.numel() == 0) {
    fail(source, "it holds {} {} for {} samples; there must be a label or target for each",
         to_string(y.dtype()), to_string(y.shape()), stored.size());
  }
  y = checked_values(stored.targets, DType::Float32);
  const int64_t width = sample_size(y.shape());
  const int64_t classes = intake.class_count();
  const bool one_hot = std::ranges::count(y.shape(), width) > 0 && is_one_hot(y);
  // The first release took one-hot rows of any length.
  if (one_hot && classes > 0 && (width == classes || intake.as_pixels())) {
    intake.note("The targets are one-hot rows, so they are taken as class labels.");
    return take_labels(stored);
  }
  if (intake.output_size() > 0) {
    if (const std::optional<Fit> reals = fit(y, intake.model.outputs[0].shape))
      return take_reals(stored, *reals, intake);
  }
  if (width == 1 && classes > 0) return take_labels(stored);
  const bool scores = classes > 0 || intake.output_size() == 1;
  if (!scores && all_values(y, is_whole)) return drop_targets(stored, intake, "the labels");
  if (intake.model.outputs.size() != 1 || intake.output_size() == 0)
    return drop_targets(stored, intake, "the targets " + to_string(batch_shape(y.shape(), -1)));
  if (one_hot) {
    fail(source, "its one-hot labels have {} classes, but {}; give data with the model's classes",
         width, output_of(intake));
  }
  fail(source, "its targets are {}, but {}; give real targets in that shape, {}or none",
       to_string(y.shape()), output_of(intake), classes > 0 ? "a label for each sample, " : "");
}

// A model of one output value tells two classes apart.
int64_t classes_wanted(const Intake& intake) {
  return intake.output_size() == 1 ? 2 : intake.class_count();
}

[[noreturn]] void refuse_classes(const std::string& source, const Names& names, const char* kind,
                                 const char* remedy_for_few, const Intake& intake) {
  const int64_t outputs = intake.output_size();
  fail(source, "the data has {} {} ({}), but the model has {} output{}; {}", names.size(), kind,
       listed(names), outputs, outputs == 1 ? "" : "s",
       std::ssize(names) < classes_wanted(intake)
           ? remedy_for_few
           : "give data with only the model's classes, or without classes");
}

void note_numbered_order(const Names& names, Intake& intake) {
  if (!std::ranges::all_of(names, is_number) ||
      std::ranges::is_sorted(names, {}, [](const std::string& name) { return *number(name); })) {
    return;
  }
  intake.note(
      fmt::format("The folders are sorted as text, as PyTorch's ImageFolder sorts them: {}. If "
                  "their numbers are the outputs' indices, pad them with zeros, as in 02.",
                  listed(names)));
}

Names classes_of_folders(const std::vector<const Stored*>& splits, Intake& intake) {
  Stored::Folders all;
  for (const Stored* split : splits) {
    all.filled.insert(split->folders.filled.begin(), split->folders.filled.end());
    all.empty.insert(split->folders.empty.begin(), split->folders.empty.end());
    all.beside.insert(split->folders.beside.begin(), split->folders.beside.end());
  }
  // A model file without names has the classes 0, 1 and so on.
  Names numbered = numbered_classes(classes_wanted(intake));
  const std::set<std::string> numbers(numbered.begin(), numbered.end());
  if (!intake.model.is_onnx && std::ranges::all_of(all.filled, [&](const std::string& name) {
        return numbers.contains(comparable(name));
      })) {
    return numbered;
  }
  all.empty.insert(all.filled.begin(), all.filled.end());
  all.beside.insert(all.empty.begin(), all.empty.end());
  for (const std::set<std::string>* choice : {&all.empty, &all.filled, &all.beside}) {
    if (choice->size() != numbered.size()) continue;
    Names names(choice->begin(), choice->end());
    if (choice == &all.beside) intake.note("The classes include those of the splits beside it.");
    note_numbered_order(names, intake);
    return names;
  }
  refuse_classes(splits[0]->source, {all.empty.begin(), all.empty.end()}, "class folders",
                 "add an empty folder for each class that is absent, or put all pictures into one "
                 "folder to go without classes",
                 intake);
}

Names classes_of_labels(const std::vector<const Stored*>& splits, Intake& intake) {
  std::vector<const Labels*> labels;
  bool words = false;
  double lowest = INFINITY;
  double highest = -lowest;
  for (const Stored* split : splits) {
    labels.push_back(&*split->labels);
    for (const Labels::Label& label : split->labels->distinct()) {
      words = words || !is_number(label.name);
      lowest = std::min(lowest, number(label.name).value_or(lowest));
      highest = std::max(highest, number(label.name).value_or(highest));
    }
  }
  const int64_t count = classes_wanted(intake);
  if (words) {
    Names names = classes_of(labels);
    if (std::ssize(names) == count) return names;
    refuse_classes(splits[0]->source, names, "classes",
                   "give each label as the index of its output, from 0", intake);
  }
  for (const Labels* split : labels) {
    for (const auto& [name, where] : split->distinct()) {
      if (*number(name) >= 0 && *number(name) < static_cast<double>(count)) continue;
      fail(where, "the label {} is none of the model's classes: its {} outputs are 0 to {}; {}",
           cited(name), count, count - 1,
           lowest == 1 && highest == static_cast<double>(count)
               ? "these labels seem to count from 1, so subtract 1"
               : "give each label as the index of its output");
    }
  }
  return numbered_classes(count);
}

// An autoencoder's output has the shape of scores too, but far more values than the data has
// labels.
bool reconstructs(const std::vector<const Stored*>& splits, const Intake& intake) {
  const Consumer& model = intake.model;
  if (intake.class_count() == 0 || model.outputs[0].shape != model.inputs[0].shape ||
      intake.recorded(keys::kPredicts) == "classes") {
    return false;
  }
  std::set<std::string> names;
  for (const Stored* split : splits) {
    if (!split->labels) continue;
    for (const Labels::Label& label : split->labels->distinct()) names.insert(label.name);
  }
  return 2 * std::ssize(names) < intake.class_count();
}

}  // namespace

void settle_targets(Stored& stored, Intake& intake) {
  if (stored.targets.values.defined()) settle_numbers(stored, intake);
  if (stored.labels && classes_wanted(intake) == 0) drop_targets(stored, intake, "the labels");
}

Names settle_classes(const std::vector<const Stored*>& splits, Intake& intake) {
  if (intake.class_count() > 0 && intake.model.metadata.contains(keys::kClasses))
    return class_names(intake.model.metadata, intake.class_count());
  std::vector<const Stored*> labelled;
  std::vector<const Stored*> folders;
  for (const Stored* split : splits) {
    if (split->labels) (split->pictures.empty() ? labelled : folders).push_back(split);
  }
  if (labelled.empty() && folders.empty()) return {};
  if (reconstructs(splits, intake)) {
    intake.note(fmt::format(
        "Left out the labels, since {} like its input, as an autoencoder's is, and they name few "
        "classes for that.",
        output_of(intake)));
    return {};
  }
  Names names =
      folders.empty() ? classes_of_labels(labelled, intake) : classes_of_folders(folders, intake);
  if (intake.output_size() == 1) {
    intake.note(
        fmt::format("The model has one output value, so {} is taken as the real target 0 "
                    "and {} as 1.",
                    cited(names[0]), cited(names[1])));
  }
  return names;
}

void add_targets(Feed& feed, const Stored& stored, const Names& classes, const Intake& intake) {
  if (!stored.has_targets() || (stored.labels && classes.empty())) return;
  feed.kind = stored.labels && intake.class_count() > 0 ? Targets::Classes : Targets::Reals;
  feed.targets =
      stored.labels ? tensor(class_indices(*stored.labels, classes)) : stored.targets.values;
  if (feed.kind == Targets::Reals) {
    const Tensor reals = cast(feed.targets, DType::Float32);
    feed.targets = from_bytes(
        reals.read_bytes(), batch_shape(intake.model.outputs[0].shape, feed.size), DType::Float32);
  }
}

}  // namespace datasets
