#include "data/for_model/folder_survey.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "data/for_model/model_data.hpp"
#include "data/limits.hpp"
#include "data/text.hpp"
#include "pictures/picture.hpp"

namespace fs = std::filesystem;

namespace datasets {
namespace {

constexpr size_t kStraysNamed = 5;

bool contains(const fs::path& outer, const fs::path& inner) {
  return std::mismatch(outer.begin(), outer.end(), inner.begin(), inner.end()).first == outer.end();
}

class Walk {
 public:
  explicit Walk(Survey& found) : found_(found) {}

  void enter(Tree& tree, const fs::path& real) {
    if (above_.size() > limits::kDepth)
      return stop(tree.path,
                  fmt::format("it lies deeper than the limit of {} folders", limits::kDepth));
    if (++visits_[real] > limits::kVisits)
      return stop(tree.path, fmt::format("links lead to it more than {} times", limits::kVisits));
    above_.push_back(real);
    for (const auto& [name, is_folder] : entries_of(tree.path)) {
      if (!found_.obstacle.empty()) break;
      if (is_hidden(name)) {
        skip(tree.path / name);
      } else if (is_folder) {
        add_folder(tree, tree.path / name);
      } else {
        add_file(tree, name);
      }
    }
    above_.pop_back();
  }

 private:
  // Each name, and whether it leads to a folder.
  std::map<std::string, bool> entries_of(const fs::path& folder) {
    std::map<std::string, bool> entries;
    std::error_code failure;
    for (fs::directory_iterator at(folder, failure); !failure && at != fs::directory_iterator();
         at.increment(failure)) {
      if (++seen_ > limits::kFiles) {
        stop(found_.root.path,
             fmt::format("it holds more than the limit of {} files", limits::kFiles));
        break;
      }
      std::error_code dangling;
      entries.emplace(at->path().filename().string(), at->is_directory(dangling));
    }
    if (failure) stop(folder, "cannot read the folder: " + failure.message());
    return entries;
  }

  void add_folder(Tree& parent, const fs::path& path) {
    std::error_code failure;
    const fs::path real = fs::canonical(path, failure);
    const auto loops = [&](const fs::path& walked) { return contains(real, walked); };
    if (failure || std::ranges::any_of(above_, loops)) return skip(path);
    Tree tree{path};
    enter(tree, real);
    parent.total += tree.total;
    parent.folders.push_back(std::move(tree));
  }

  // A file that is named like a picture counts as one, so that it is refused if it is broken.
  void add_file(Tree& tree, const std::string& name) {
    const fs::path path = tree.path / name;
    const std::string extension = lowered(path.extension().string());
    std::error_code failure;
    const fs::file_status status = fs::status(path, failure);
    if (is_other(status)) return skip(path);  // Opening a pipe would wait for a writer.
    if (is_among(extension, ".png .jpg .jpeg") || (!failure && pictures::is_picture(path))) {
      tree.pictures.push_back(name);
      ++tree.total;
      return;
    }
    skip(path);
    if (!failure && is_picture(path)) ++found_.other_pictures;
    if (is_among(extension, ".csv .tsv .npy .npz .gz") || name.find("idx") != name.npos ||
        name.find("ubyte") != name.npos) {
      ++found_.data_files;
    }
  }

  void skip(const fs::path& path) {
    ++found_.stray_count;
    if (found_.strays.size() < kStraysNamed)
      found_.strays.push_back(path.lexically_relative(found_.root.path).string());
  }

  void stop(const fs::path& path, const std::string& cause) {
    if (found_.obstacle.empty()) found_.obstacle = printable(path.string() + ": " + cause);
  }

  Survey& found_;
  std::vector<fs::path> above_;  // The folders that the walk is in, with their links resolved.
  std::map<fs::path, int> visits_;
  size_t seen_ = 0;
};

}  // namespace

bool is_hidden(const std::string& name) {
  return name.starts_with('.') || is_among(name, "__MACOSX __pycache__ @eaDir $RECYCLE.BIN");
}

Survey survey(const fs::path& folder) {
  Survey found{{folder}};
  std::error_code ignored;
  Walk(found).enter(found.root, fs::canonical(folder, ignored));
  return found;
}

}  // namespace datasets
