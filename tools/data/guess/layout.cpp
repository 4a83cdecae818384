#include "data/guess/layout.hpp"

#include <algorithm>
#include <tuple>
#include <vector>

#include "core/fail.hpp"
#include "data/text.hpp"

namespace fs = std::filesystem;
using stepgrad::detail::fail;

namespace datasets {
namespace {

// As in data/MNIST/raw/, with a folder around each file.
constexpr int kDeepest = 4;

// Files belong together if they agree in all of this.
struct Family {
  fs::path home;
  std::string format;
  std::string dataset;
  bool operator==(const Family&) const = default;
  bool operator<(const Family& other) const {
    return std::tie(home, format, dataset) < std::tie(other.home, other.format, other.dataset);
  }
};

struct File {
  fs::path path;
  Name name;
  Family family;
  bool packed = false;
};

// A folder that only wraps a file of its own name, or only tells the split, is part of the name.
File describe(const fs::path& path) {
  fs::path plain = lowered(path.filename().string());
  const bool packed = plain.extension() == ".gz";
  if (packed) plain = plain.stem();
  const std::string text = plain.string();
  const bool idx = text.find("ubyte") != text.npos ||
                   plain.extension().string().starts_with(".idx") || text.find("-idx") != text.npos;
  const std::string extension = plain.extension().string();
  const bool known = is_among(extension, ".csv .tsv .npy .npz .zip .tar .md5 .part");
  const std::string format = idx && !known ? "idx" : extension;
  Name name = parse_name(format == "idx" ? text : plain.stem().string());

  fs::path home = path.parent_path();
  const Name folder = parse_name(home.filename().string());
  if (name.split != SplitKind::None && folder.spelling.starts_with(name.spelling)) {
    home = home.parent_path();
  } else if (folder.split != SplitKind::None && folder.dataset.empty() &&
             (name.split == SplitKind::None || name.split == folder.split)) {
    name.split = folder.split;
    home = home.parent_path();
  }
  return {path, name, {home, format, name.dataset}, packed};
}

// With `all`, it enters any folder; otherwise only those that may be part of a file's name.
void gather(const fs::path& folder, int depth, bool all, std::vector<File>& files) {
  std::error_code failure;
  fs::directory_iterator entries(folder.empty() ? "." : folder, failure);
  if (failure && all && depth == kDeepest)
    fail(folder.string(), "cannot read the folder: {}", failure.message());
  for (; !failure && entries != fs::directory_iterator(); entries.increment(failure)) {
    const std::string name = entries->path().filename().string();
    if (name.starts_with('.') || name.starts_with("~$") || name == "__MACOSX") continue;
    std::error_code dangling;
    if (!entries->is_directory(dangling)) {
      files.push_back(describe(folder / name));
    } else if (depth > 0 && (all || parse_name(name).split != SplitKind::None)) {
      gather(folder / name, depth - 1, all, files);
    }
  }
}

// Of the copies of one file, the first in `files` is taken.
std::map<SplitKind, Files> sorted_into_splits(const std::vector<File>& files, const File* given) {
  std::map<std::pair<SplitKind, bool>, const File*> slots;
  for (const File& file : files) {
    const File*& slot = slots[{file.name.split, file.name.role == Role::Labels}];
    if (slot == nullptr) slot = &file;
    if (slot != given && slot->name.spelling != file.name.spelling) {
      fail(slot->path.string(), "{} may hold the same split; move one of them away",
           file.path.string());
    }
  }
  std::map<SplitKind, Files> splits;
  for (const auto& [key, file] : slots) {
    const auto [split, holds_labels] = key;
    if (holds_labels) {
      splits[split].labels = file->path;
    } else {
      splits[split].images = file->path;
    }
  }
  return splits;
}

using Families = std::map<Family, std::vector<File>>;

Families families_of(const std::vector<File>& files) {
  Families families;
  for (const File& file : files) {
    if (is_among(file.family.format, "idx .csv .tsv .npy .npz"))
      families[file.family].push_back(file);
  }
  return families;
}

bool is_complete(const Family& family, const std::vector<File>& files) {
  return (family.format != "idx" && family.format != ".npy") || files.size() > 1;
}

bool is_for_testing(const File& file) { return file.name.split > SplitKind::Train; }

// Names often differ by a word, as in mnist_train_small.csv and mnist_test.csv.
void look_for_absent_split(Layout& layout, const Family& chosen, Families others) {
  if (layout.main <= SplitKind::Train && layout.splits.contains(SplitKind::Test)) return;
  others.erase(chosen);
  std::vector<Family> partners;
  for (const auto& [family, files] : others) {
    if (family.home == chosen.home && family.format == chosen.format &&
        is_complete(family, files) && std::ranges::all_of(files, is_for_testing)) {
      partners.push_back(family);
    }
  }
  if (layout.main == SplitKind::Train && partners.size() == 1) {
    for (auto [split, files] : sorted_into_splits(others.at(partners[0]), nullptr)) {
      files.named_otherwise = true;
      if (layout.splits.emplace(split, files).second) others.erase(partners[0]);
    }
  }
  for (const auto& entry : others) {
    for (const File& file : entry.second) {
      if (is_for_testing(file) || layout.main > SplitKind::Train)
        layout.left_out.push_back(file.path.string());
    }
  }
}

// Named splits beat none, pairs beat lone arrays, a shallow folder beats a deep one, and MNIST's
// own names beat the tables that are often shipped with them.
auto merit(const Family& family, const std::vector<File>& files) {
  const auto has = [&](auto test) { return std::ranges::any_of(files, test); };
  return std::tuple(has([](const File& file) { return file.name.split == SplitKind::Train; }),
                    has(is_for_testing), is_complete(family, files),
                    -std::distance(family.home.begin(), family.home.end()),
                    family.format == "idx" && family.dataset.empty());
}

Layout layout_of_folder(const fs::path& folder, const std::vector<File>& files) {
  const Families families = families_of(files);
  if (families.empty()) {
    fail(folder.string(),
         "the folder holds no IDX file such as train-images-idx3-ubyte, and no .csv, .npy or .npz");
  }
  const auto merit_of = [](const auto& entry) { return merit(entry.first, entry.second); };
  const auto best = std::ranges::max_element(families, {}, merit_of);
  std::vector<std::string> rivals;
  for (const auto& entry : families) {
    if (merit_of(entry) != merit_of(*best)) continue;
    const auto order = [](const File& file) { return std::pair(file.name.split, file.name.role); };
    rivals.push_back(std::ranges::min(entry.second, {}, order).path.string());
  }
  if (rivals.size() > 1) {
    fail(folder.string(), "the folder holds several datasets; give one of these as --data: {}",
         listed(rivals));
  }
  Layout layout{sorted_into_splits(best->second, nullptr)};
  layout.main =
      layout.splits.contains(SplitKind::Train) ? SplitKind::Train : layout.splits.begin()->first;
  look_for_absent_split(layout, best->first, families);
  return layout;
}

}  // namespace

Layout find_layout(const fs::path& path) {
  std::error_code failure;
  const fs::file_status status = fs::status(path, failure);
  if (failure) fail(path.string(), "cannot read it: {}", failure.message());
  const bool folder = is_directory(status);
  const File given = describe(path);
  std::vector<File> files;
  gather(folder ? path : given.family.home, folder ? kDeepest : 1, folder, files);
  std::ranges::sort(files, {}, [](const File& file) { return std::tie(file.packed, file.path); });
  if (folder) return layout_of_folder(path, files);

  const Families families = families_of(files);
  // A file without a split in its name has no other splits.
  std::erase_if(files, [&](const File& file) {
    return file.family != given.family ||
           (file.name.split == SplitKind::None) != (given.name.split == SplitKind::None);
  });
  files.insert(files.begin(), given);
  Layout layout{sorted_into_splits(files, files.data()), given.name.split};
  look_for_absent_split(layout, given.family, families);
  return layout;
}

fs::path absent_file(const Files& files) {
  const bool labels = files.labels.empty();
  const fs::path& present = labels ? files.images : files.labels;
  std::string name = present.filename().string();
  const std::string before = name;
  for (auto [from, to] : {std::pair<std::string, std::string>{"images", "labels"},
                          {"idx3", "idx1"},
                          {"x_", "y_"},
                          {"X_", "y_"}}) {
    if (!labels) std::swap(from, to);
    const size_t at = name.find(from);
    if (at != name.npos && (at == 0 || from.size() > 2)) name.replace(at, from.size(), to);
  }
  if (name == before)
    name =
        present.stem().string() + (labels ? "-labels" : "-images") + present.extension().string();
  return present.parent_path() / name;
}

}  // namespace datasets
