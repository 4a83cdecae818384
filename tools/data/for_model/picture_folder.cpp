#include "data/for_model/picture_folder.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "data/keys.hpp"
#include "data/text.hpp"

namespace fs = std::filesystem;
using namespace stepgrad;

namespace datasets {
namespace {

using Trees = std::vector<const Tree*>;

// A model file holds UTF-8.
std::string name_of(const fs::path& folder) { return as_utf8(folder.filename().string()); }

SplitKind kind_of(const fs::path& folder) { return parse_name(name_of(folder)).split; }

Trees filled_folders(const Tree& tree) {
  Trees filled;
  for (const Tree& folder : tree.folders) {
    if (folder.total > 0) filled.push_back(&folder);
  }
  return filled;
}

std::string listed_folders(const Trees& trees) {
  std::vector<std::string> paths;
  for (const Tree* tree : trees) paths.push_back(tree->path.string());
  return listed(paths, 5);
}

// The class folders in the splits beside one that the user has named, as in --data animals/val.
std::set<std::string> classes_beside(const fs::path& given) {
  std::error_code failure;
  const fs::path folder = (fs::absolute(given, failure) / "").lexically_normal().parent_path();
  std::set<std::string> names;
  if (kind_of(folder) == SplitKind::None) return names;
  for (const auto& split : fs::directory_iterator(folder.parent_path(), failure)) {
    if (kind_of(split.path()) == SplitKind::None) continue;
    for (const auto& entry : fs::directory_iterator(split.path(), failure)) {
      const std::string name = name_of(entry.path());
      if (entry.is_directory(failure) && !is_hidden(name)) names.insert(name);
    }
  }
  return names;
}

// Tells the splits and the classes from the folders.
class FolderSorter {
 public:
  explicit FolderSorter(Intake& intake) : intake_(intake) {
    const int64_t count = intake.class_count();
    if (count > 0 && (!intake.model.is_onnx || !intake.recorded(keys::kClasses).empty())) {
      for (const std::string& name : class_names(intake.model.metadata, count))
        known_.insert(comparable(name));
    }
  }

  std::map<SplitKind, Stored> splits_of(const Tree& root) {
    const Tree& top = unwrapped(&root);
    std::map<SplitKind, Stored> splits;
    Trees unused;
    const bool divided = has_splits(top);
    if (!divided) splits.emplace(SplitKind::None, split_in(top));
    for (const Tree* folder : divided ? filled_folders(top) : Trees()) {
      const SplitKind kind = kind_of(folder->path);
      if (kind == SplitKind::None || splits.contains(kind)) {
        unused.push_back(folder);
      } else {
        splits.emplace(kind, split_in(unwrapped(folder)));
      }
    }
    if (divided) note_loose(top, "split");
    if (!unused.empty())
      intake_.note(fmt::format("Left out {}, beside the splits.", listed_folders(unused)));
    folders_.beside = classes_beside(root.path);
    for (auto& entry : splits) entry.second.folders = folders_;
    return splits;
  }

 private:
  bool is_class(const Tree& tree) const { return known_.contains(comparable(name_of(tree.path))); }

  // Past folders that hold nothing but one other, as an unpacked download has them.
  const Tree& unwrapped(const Tree* tree) const {
    const Trees filled = filled_folders(*tree);
    const bool wraps = filled.size() == 1 && filled[0]->total == tree->total &&
                       filled[0]->pictures.empty() && !is_class(*filled[0]);
    return wraps ? unwrapped(filled[0]) : *tree;
  }

  // "train" may be a class too, beside "bus", and "valid" beside "invalid". Then it has pictures
  // of its own, where a split would have folders.
  bool has_splits(const Tree& top) const {
    const Trees filled = filled_folders(top);
    int64_t named = 0;
    int64_t nested = 0;
    for (const Tree* folder : filled) {
      if (kind_of(folder->path) == SplitKind::None) continue;
      const bool has_classes = 2 * std::ssize(folder->pictures) < folder->total;
      if (has_classes || !is_class(*folder)) ++named;
      if (has_classes) ++nested;
    }
    return nested >= 2 || (named > 0 && named == std::ssize(filled));
  }

  Stored split_in(const Tree& tree) {
    Stored stored{printable(tree.path.string())};
    const Trees filled = filled_folders(tree);
    if (filled.empty() || (filled.size() == 1 && !is_class(*filled[0]))) {
      add_pictures(tree, stored.pictures);
      if (!filled.empty()) {
        intake_.note(fmt::format("{} is the only folder there, so it is not taken as a class.",
                                 listed_folders(filled)));
      }
      return stored;
    }
    note_loose(tree, "class");
    stored.labels.emplace();
    for (const Tree& folder : tree.folders) {
      const std::string name = name_of(folder.path);
      const std::string where = printable(folder.path.string());
      (folder.total > 0 ? folders_.filled : folders_.empty).insert(name);
      add_pictures(folder, stored.pictures);
      for (int64_t i = 0; i < folder.total; ++i) stored.labels->add_name(name, where);
    }
    return stored;
  }

  static void add_pictures(const Tree& tree, std::vector<std::string>& paths) {
    for (const std::string& name : tree.pictures) paths.push_back((tree.path / name).string());
    for (const Tree& folder : tree.folders) add_pictures(folder, paths);
  }

  void note_loose(const Tree& tree, const char* kind) {
    if (tree.pictures.empty()) return;
    intake_.note(fmt::format("{}: skipped the pictures that are in no {}'s folder: {}.",
                             tree.path.string(), kind, listed(tree.pictures, 5)));
  }

  Intake& intake_;
  std::set<std::string> known_;  // The classes that the model is known to have.
  Stored::Folders folders_;
};

void note_strays(const Survey& found, Intake& intake) {
  if (found.stray_count == 0) return;
  const int64_t unnamed = found.stray_count - std::ssize(found.strays);
  intake.note(fmt::format("{}: skipped what is hidden or no PNG or JPEG picture: {}{}.{}",
                          found.root.path.string(), listed(found.strays),
                          unnamed > 0 ? fmt::format(" and {} more", unnamed) : "",
                          found.other_pictures > 0
                              ? fmt::format(" Convert the {} in other picture formats to use them.",
                                            found.other_pictures)
                              : ""));
}

}  // namespace

std::map<SplitKind, Stored> picture_splits(const Survey& found, Intake& intake) {
  note_strays(found, intake);
  return FolderSorter(intake).splits_of(found.root);
}

}  // namespace datasets
