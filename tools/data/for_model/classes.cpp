#include "data/for_model/classes.hpp"

#include <algorithm>
#include <cmath>
#include <set>

#include "core/fail.hpp"
#include "data/keys.hpp"
#include "data/text.hpp"

using stepgrad::detail::fail;

namespace datasets {
namespace {

using Names = std::vector<std::string>;

[[noreturn]] void refuse_classes(const std::string& source, const Names& names, const char* kind,
                                 const char* remedy_for_few, const Intake& intake) {
  const int64_t outputs = intake.output_size();
  fail(source, "the data has {} {} ({}), but the model has {} output{}; {}", names.size(), kind,
       listed(names), outputs, outputs == 1 ? "" : "s",
       std::ssize(names) < intake.classes_wanted()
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
  Names numbered = numbered_classes(intake.classes_wanted());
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
  const int64_t count = intake.classes_wanted();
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
        intake.output_text()));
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

}  // namespace datasets
