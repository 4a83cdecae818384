#include "data/source.hpp"

#include <stepgrad/core/idx.hpp>
#include <stepgrad/core/npy.hpp>

#include "core/fail.hpp"
#include "core/input_file.hpp"
#include "data/csv.hpp"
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

Part read_pair(const ArrayPair& pair, Reading& reading) {
  if (!pair.labels.values.defined())
    throw Unlabelled(pair.images.source + ": the archive has no labels for these images");
  return read_arrays(pair.images, pair.labels, reading);
}

}  // namespace

Source::Source(const fs::path& path, Reading& reading)
    : reading_(reading), layout_(find_layout(path)), is_file_(!fs::is_directory(path)) {
  const fs::path file = only_file(layout_.splits.at(layout_.main));
  if (!file.empty() && format_of(file) == Format::Npz) archive_ = sort_archive(file, reading.notes);
}

Part Source::main() {
  if (archive_.empty()) return read(layout_.main);
  const auto train = archive_.find(Split::Train);
  return read_pair((train != archive_.end() ? train : archive_.begin())->second, reading_);
}

std::optional<Part> Source::test() {
  for (const Split split : {Split::Test, Split::Validation}) {
    try {
      if (archive_.contains(split) && split != archive_.begin()->first)
        return read_pair(archive_.at(split), reading_);
      if (layout_.splits.contains(split) && split > layout_.main) return read(split);
    } catch (const Unlabelled& unusable) {
      reading_.notes.push_back(fmt::format("Left out {}.", unusable.what()));
    }
    if (split == Split::Test && !layout_.left_out.empty()) {
      reading_.notes.push_back(
          fmt::format("Left out {}; the files of one dataset need the same folder and format, and "
                      "names that differ only in \"train\" and \"test\".",
                      listed(layout_.left_out)));
    }
  }
  return std::nullopt;
}

Part Source::read(Split split) {
  const Files& files = layout_.splits.at(split);
  const fs::path file = only_file(files);
  if (files.named_otherwise) {
    reading_.notes.push_back(
        fmt::format("{} is named unlike the training data, but is taken as its test split, as the "
                    "only one beside it.",
                    (file.empty() ? files.images : file).string()));
  }
  if (file.empty()) {
    const Array images = load_array(files.images, reading_.notes);
    return read_arrays(images, load_array(files.labels, reading_.notes), reading_);
  }
  const Format format = format_of(file);
  if (format == Format::Text) return read_csv(file, reading_);
  if (format == Format::Npz) {
    const auto splits = sort_archive(file, reading_.notes);
    return read_pair((splits.contains(split) ? splits.find(split) : splits.begin())->second,
                     reading_);
  }
  fail(absent_file(files).string(), "there is no such file, with the {} for {}",
       files.labels.empty() ? "labels" : "images", file.filename().string());
}

}  // namespace datasets
