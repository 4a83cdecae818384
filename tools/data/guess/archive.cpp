#include "data/guess/archive.hpp"

#include <algorithm>
#include <set>
#include <tuple>

#include "core/fail.hpp"
#include "data/text.hpp"

using namespace stepgrad;
using detail::fail;

namespace datasets {
namespace {

[[noreturn]] void refuse_skipped(const Archive& archive,
                                 const detail::SkippedArrays::value_type& array) {
  fail(archive.source_of(array.first), "{}; images and labels in an archive must be numbers",
       printable(array.second));
}

void note_skipped(const Archive& archive, Notes& notes) {
  std::vector<std::string> names;
  for (const auto& entry : archive.skipped) names.push_back(cited(entry.first));
  if (!names.empty())
    notes.push_back(
        fmt::format("{}: left out what is no array of numbers: {}.", archive.file, listed(names)));
}

bool is_of_indices(const std::string& key) { return lowered(key).ends_with("idx"); }

// How surely an array is the images or labels of its split: 2 if its name says that and no more, 1
// if it has further words, as y_train_names has, and 0 if it names no role.
int certainty(const std::string& key) {
  const Name name = parse_name(key);
  if (name.role == Role::None) return 0;
  return name.dataset.empty() && !is_of_indices(key) ? 2 : 1;
}

// The arrays that are neither images nor labels, such as indices, means and class names. Unless
// the archive names its labels, any vector but one of indices may be them.
std::set<std::string> extras_of(const StateDict& archive, bool names_labels) {
  std::map<std::pair<SplitKind, bool>, std::vector<std::string>>
      rivals;  // By split, and if labels.
  std::set<std::string> extras;
  for (const auto& [key, values] : archive.tensors) {
    const Name name = parse_name(key);
    const bool labels = name.role == Role::Labels;
    const bool no_images = values.rank() == 1 && !labels && certainty(key) < 2;
    if (values.rank() == 0 || (no_images && (names_labels || is_of_indices(key)))) {
      extras.insert(key);
    } else if (names_labels) {
      rivals[{name.split, labels}].push_back(key);
    }
  }
  const auto partners_of = [&](std::pair<SplitKind, bool> place) {
    const auto found = rivals.find({place.first, !place.second});
    return found == rivals.end() ? std::vector<std::string>() : found->second;
  };
  const bool any_pair = std::ranges::any_of(
      rivals, [&](const auto& entry) { return !partners_of(entry.first).empty(); });
  for (const auto& entry : rivals) {
    const std::vector<std::string> partners = partners_of(entry.first);
    // Among unsure names, an array as long as its partner wins.
    const auto merit = [&](const std::string& key) {
      const auto as_long = [&](const std::string& other) {
        return archive.at(other).size(0) == archive.at(key).size(0);
      };
      const int sure = certainty(key);
      return std::tuple(sure == 2, std::ranges::any_of(partners, as_long), sure);
    };
    const std::string best = std::ranges::max(entry.second, {}, merit);
    const bool stray = any_pair && partners.empty() && certainty(best) < 2;
    for (const std::string& key : entry.second) {
      if (stray || merit(key) < merit(best)) extras.insert(key);
    }
  }
  return extras;
}

}  // namespace

Splits guess_splits(const Archive& archive, Notes& notes) {
  const std::string& file = archive.file;
  const detail::SkippedArrays& skipped = archive.skipped;
  std::vector<std::string> names;
  bool any_role = false;
  for (const auto& entry : archive.arrays.tensors) {
    names.push_back(entry.first);
    any_role = any_role || parse_name(entry.first).role == Role::Labels;
  }
  // The skipped array that most likely was meant as images or labels.
  auto missed = skipped.end();
  for (auto entry = skipped.begin(); entry != skipped.end(); ++entry) {
    const Name name = parse_name(entry->first);
    if (name.dataset.empty() || entry->first.starts_with("arr_")) missed = entry;
    // Or else any other vector would be taken for the labels.
    any_role = any_role || (name.role == Role::Labels && name.dataset.empty());
  }
  const auto unclear = [&] {
    if (missed != skipped.end()) refuse_skipped(archive, *missed);
    fail(file,
         "cannot tell images and labels among its arrays ({}); name them x_train, y_train, "
         "x_test and y_test, or images and labels",
         listed(names));
  };
  const std::set<std::string> extras = extras_of(archive.arrays, any_role);
  Splits splits;
  for (const auto& [key, values] : archive.arrays.tensors) {
    Name name = parse_name(key);
    if (extras.contains(key)) continue;
    if (name.role == Role::None)
      name.role = !any_role && looks_like_labels(values) ? Role::Labels : Role::Images;
    const auto slot = [&](SplitKind split) -> Array& {
      Found& found = splits[split];
      found.inputs.resize(1);
      return name.role == Role::Labels ? found.targets : found.inputs[0];
    };
    // np.savez numbers the arrays that it is given without names.
    if (key.starts_with("arr_") && archive.arrays.tensors.size() - extras.size() == 4)
      name.split = slot(SplitKind::Train).values.defined() ? SplitKind::Test : SplitKind::Train;
    if (slot(name.split).values.defined()) unclear();
    slot(name.split) = archive.member(key);
  }
  if (splits.empty() && !skipped.empty()) refuse_skipped(archive, *skipped.begin());
  if (splits.empty()) {
    fail(file, "it is a zip archive without arrays; unpack it, or save a workbook as CSV");
  }
  for (const auto& entry : splits) {
    if (!entry.second.inputs[0].values.defined()) unclear();
  }
  for (const auto& entry : skipped) {
    const Name name = parse_name(entry.first);
    const auto split = splits.find(name.split);
    if (split != splits.end() && !split->second.targets.values.defined() &&
        (name.role == Role::Labels || name.split == SplitKind::None)) {
      refuse_skipped(archive,
                     missed != skipped.end() && name.role != Role::Labels ? *missed : entry);
    }
  }
  note_skipped(archive, notes);
  std::vector<std::string> unused;
  std::ranges::transform(extras, std::back_inserter(unused), cited);
  if (!unused.empty()) {
    notes.push_back(
        fmt::format("{}: left out what is neither images nor labels: {}.", file, listed(unused)));
  }
  return splits;
}

Array only_array(const std::filesystem::path& path, Notes& notes) {
  const Archive archive(path);
  const auto& arrays = archive.arrays.tensors;
  if (arrays.empty() && !archive.skipped.empty()) refuse_skipped(archive, *archive.skipped.begin());
  if (arrays.size() != 1)
    fail(archive.file, "its name promises one array, but it holds {}", arrays.size());
  note_skipped(archive, notes);
  return {archive.file, arrays.begin()->second};
}

}  // namespace datasets
