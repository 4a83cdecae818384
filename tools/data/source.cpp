#include "data/source.hpp"

#include <stepgrad/core/idx.hpp>
#include <stepgrad/core/npy.hpp>

#include "core/fail.hpp"
#include "core/input_file.hpp"
#include "data/guess/archive.hpp"
#include "data/text.hpp"

namespace fs = std::filesystem;
using namespace stepgrad;
using namespace stepgrad::detail;

namespace datasets {
namespace {

enum class Format : uint8_t { Idx, Npy, Npz, Text };

// By the content, since names often lie. A pipe can be read only once, and is taken for text.
Format format_of(const fs::path& path) try {
  if (!fs::is_regular_file(path)) return Format::Text;
  UnpackedFile file(path);
  const std::string start = file.up_to(6);
  if (start.starts_with(std::string(2, '\0'))) return Format::Idx;
  if (start == "\x93NUMPY") return Format::Npy;
  if (!start.starts_with("PK\x03\x04") && !start.starts_with("PK\x05\x06")) return Format::Text;
  if (file.gzipped()) throw Error("a zip archive is not read through gzip; unpack this one");
  return Format::Npz;
} catch (const Error& error) {
  fail(path.string(), "{}", error.what());
}

Array load_array(const fs::path& path, Notes& notes) {
  const Format format = format_of(path);
  if (format == Format::Npy || path.extension() == ".npy") return {path.string(), load_npy(path)};
  if (format == Format::Text && path.extension() == ".csv")
    fail(path.string(), "a table must hold both labels and pixels; join it with the other one");
  if (format != Format::Npz) return {path.string(), load_idx(path)};
  return only_array(path, notes);
}

// The one file of a split, or nothing if it has two.
fs::path only_file(const Files& files) {
  return files.labels.empty() ? files.images : files.images.empty() ? files.labels : fs::path();
}

std::string absence(const Files& files) {
  return fmt::format("{}: there is no such file, with the {} for {}", absent_file(files).string(),
                     files.labels.empty() ? "labels" : "images",
                     only_file(files).filename().string());
}

}  // namespace

Source::Source(const fs::path& path, Notes& notes, Sorter sorter)
    : notes_(notes),
      sorter_(std::move(sorter)),
      layout_(find_layout(path)),
      is_file_(!fs::is_directory(path)) {
  const fs::path file = only_file(layout_.splits.at(layout_.main));
  if (!file.empty() && format_of(file) == Format::Npz) archive_ = sorter_(Archive(file));
}

Found Source::main() {
  if (archive_.empty()) return find(layout_.main);
  const auto train = archive_.find(SplitKind::Train);
  return (train != archive_.end() ? train : archive_.begin())->second;
}

void Source::offer_tests(const std::function<void(const Found&)>& take) {
  for (const SplitKind split : {SplitKind::Test, SplitKind::Validation}) {
    try {
      if (archive_.contains(split) && split != archive_.begin()->first)
        return take(archive_.at(split));
      if (layout_.splits.contains(split) && split > layout_.main) return take(find(split));
    } catch (const Unlabelled& unusable) {
      notes_.push_back(fmt::format("Left out {}.", unusable.what()));
    }
    if (split == SplitKind::Test && !layout_.left_out.empty()) {
      notes_.push_back(
          fmt::format("Left out {}; the files of one dataset need the same folder and format, and "
                      "names that differ only in \"train\" and \"test\".",
                      listed(layout_.left_out)));
    }
  }
}

Found Source::find(SplitKind split) {
  const Files& files = layout_.splits.at(split);
  const fs::path file = only_file(files);
  if (files.named_otherwise) {
    notes_.push_back(
        fmt::format("{} is named unlike the training data, but is taken as its test split, as the "
                    "only one beside it.",
                    (file.empty() ? files.images : file).string()));
  }
  if (file.empty()) {
    const Array images = load_array(files.images, notes_);
    return {.inputs = {images}, .targets = load_array(files.labels, notes_)};
  }
  const Format format = format_of(file);
  if (format == Format::Text) return {.table = file};
  if (format == Format::Npz) {
    const Splits splits = sorter_(Archive(file));
    return (splits.contains(split) ? splits.find(split) : splits.begin())->second;
  }
  if (files.images.empty()) throw Error(absence(files));
  return {.inputs = {load_array(file, notes_)}, .no_labels_file = absence(files)};
}

}  // namespace datasets
