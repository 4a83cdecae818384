#include "data/dataset.hpp"

#include <algorithm>

#include "core/fail.hpp"
#include "data/csv.hpp"
#include "data/csv_lines.hpp"
#include "data/guess/archive.hpp"
#include "data/keys.hpp"
#include "data/share.hpp"
#include "data/source.hpp"
#include "data/text.hpp"

namespace fs = std::filesystem;
using namespace stepgrad;
using detail::fail;

namespace datasets {
namespace {

Part part_of(const Found& found, Reading& reading) {
  if (!found.table.empty()) return read_csv(found.table, reading);
  if (!found.no_labels_file.empty()) throw Error(found.no_labels_file);
  if (!found.targets.values.defined())
    throw Unlabelled(found.inputs[0].source + ": the archive has no labels for these images");
  return read_arrays(found.inputs[0], found.targets, reading);
}

Samples samples_of(const Part& part, const std::vector<std::string>& classes) {
  return {part.images, tensor(class_indices(part.labels, classes))};
}

std::string size_text(const Tensor& images) {
  return fmt::format("{}x{}{}", images.size(2), images.size(3),
                     images.size(1) == 3 ? " in colour" : "");
}

Samples share(const Samples& all, Share wanted) {
  const std::vector<int64_t> chosen = share_of(all.labels.read<int64_t>(), wanted);
  if (chosen.empty()) return {};
  const nn::Example part = nn::TensorDataset(all.images, all.labels).batch(chosen);
  return {part.input, part.target};
}

void note_untrained_classes(Dataset& data) {
  std::vector<bool> trained(data.classes.size());
  for (const int64_t label : data.train.labels.read<int64_t>()) trained[label] = true;
  std::vector<std::string> untrained;
  for (size_t i = 0; i < trained.size(); ++i) {
    if (!trained[i]) untrained.push_back(data.classes[i]);
  }
  if (!untrained.empty())
    data.notes.push_back(fmt::format("No training image has the label {}.", listed(untrained)));
}

}  // namespace

Dataset read(const fs::path& path, const Options& options) {
  Reading reading{options};
  Source source(path, reading.notes,
                [&](const Archive& archive) { return guess_splits(archive, reading.notes); });
  const Part train = part_of(source.main(), reading);
  const Pair size(train.images.size(2), train.images.size(3));
  if (options.image_size.h > 0 && options.image_size != size) {
    fail(train.source, "its images are {}, not the {}x{} of --image-size", size_text(train.images),
         options.image_size.h, options.image_size.w);
  }
  reading.options.image_size = size;
  const std::optional<bool> labels_first = reading.labels_first;
  std::optional<Part> test;
  source.offer_tests([&](const Found& found) { test = part_of(found, reading); });
  if (test && size_text(test->images) != size_text(train.images)) {
    fail(test->source, "the training images are {}, the test images {}", size_text(train.images),
         size_text(test->images));
  }

  Dataset data{.notes = std::move(reading.notes)};
  data.classes = test ? classes_of({&train.labels, &test->labels}) : classes_of({&train.labels});
  if (data.classes.size() < 2)
    fail(train.source, "every image has the label {}, and training needs two",
         cited(data.classes[0]));
  data.metadata = metadata_of(data.classes, options, labels_first);
  const Samples all = samples_of(train, data.classes);
  data.notes.push_back(fmt::format("Read {} images of {} in {} classes ({}) from {}.", all.size(),
                                   size_text(all.images), data.classes.size(), listed(data.classes),
                                   train.source));
  if (test) {
    data.train = all;
    data.test = samples_of(*test, data.classes);
    data.notes.push_back(
        fmt::format("Read {} test images from {}.", data.test.size(), test->source));
  } else {
    data.train = share(all, Share::Training);
    data.test = share(all, Share::HeldOut);
    if (!data.test.images.defined())
      fail(train.source, "no two images have the same label, so none can be held out for testing");
    data.metadata[keys::kHeldOutFrom] = all.fingerprint();
    data.notes.push_back(fmt::format(
        "There are no test images, so {} of these, a tenth of each class, are held out.",
        data.test.size()));
  }
  note_untrained_classes(data);
  return data;
}

Metadata metadata_of(const std::vector<std::string>& classes, const Options& options,
                     std::optional<bool> labels_first) {
  Metadata metadata;
  if (classes != numbered_classes(std::ssize(classes))) metadata[keys::kClasses] = joined(classes);
  if (options.pixel_max > 0) metadata[keys::kPixelMax] = fmt::format("{}", options.pixel_max);
  if (labels_first) metadata[keys::kLabelColumn] = *labels_first ? "first" : "last";
  return metadata;
}

std::vector<std::string> class_names(const Metadata& metadata, int64_t outputs) {
  if (!metadata.contains(keys::kClasses)) return numbered_classes(outputs);
  Cells cells;
  split(metadata.at(keys::kClasses), ',', cells);
  if (std::ssize(cells) != outputs) {
    throw Error(fmt::format("the model has {} outputs, but its metadata names {} classes", outputs,
                            cells.size()));
  }
  std::vector<std::string> names(cells.size());
  std::ranges::transform(cells, names.begin(), unescaped);
  return names;
}

}  // namespace datasets
