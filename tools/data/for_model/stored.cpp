#include "data/for_model/stored.hpp"

#include <algorithm>

#include "core/fail.hpp"
#include "data/csv.hpp"
#include "data/for_model/features.hpp"
#include "data/for_model/input_arrays.hpp"
#include "data/for_model/picture_folder.hpp"
#include "data/for_model/shapes.hpp"
#include "data/for_model/targets.hpp"
#include "data/for_model/unrecorded.hpp"
#include "data/keys.hpp"
#include "data/source.hpp"
#include "data/text.hpp"

namespace fs = std::filesystem;
using namespace stepgrad;
using detail::fail;

namespace datasets {
namespace {

// As the first release read a table: the pixels of a grey image and a label in each row.
Stored read_pixel_table(const fs::path& path, Intake& intake) {
  const Shape& shape = intake.model.inputs[0].shape;
  intake.reading.options.image_size =
      shape.size() == 2 ? Pair(1, shape[1]) : Pair(shape[shape.size() - 2], shape.back());
  Part part = read_csv(path, intake.reading);
  return {.source = part.source,
          .inputs = {{part.source, part.images}},
          .labels = std::move(part.labels),
          .levels = true};
}

Stored read_table(const fs::path& path, Intake& intake) {
  const Shape& shape = intake.model.inputs[0].shape;
  if (intake.pixels == false || intake.class_count() == 0 || shape.size() < 2)
    return read_features(path, intake);
  // Both readers may apply. A pipe can be read only once.
  if (!fs::is_regular_file(path)) return read_pixel_table(path, intake);
  Intake trial = intake;
  std::optional<Stored> features;
  std::string refusal;
  try {
    features = read_features(path, trial);
  } catch (const Error& error) {
    refusal = error.what();
  }
  if (!features || intake.as_pixels() || look_like_pixels(features->inputs[0].values, intake)) {
    try {
      return read_pixel_table(path, intake);
    } catch (const Unlabelled&) {
      if (!features) throw;
    } catch (const Error& error) {
      if (!features && is_image_shape(shape)) throw;
      if (!features) throw Error(refusal);
      // For grey images, the first release's reader has the last word.
      if (is_image_shape(shape) && shape[1] == 1) refuse_as_pixels(error);
    }
  }
  intake.reading = trial.reading;
  intake.feature_names = trial.feature_names;
  return std::move(*features);
}

void expect_samples(const Stored& stored) {
  for (const Array& array : stored.inputs) {
    const Tensor& x = array.values;
    if (x.rank() == 0 || x.numel() == 0)
      fail(array.source, "it holds {} {}, and so no samples", to_string(x.dtype()),
           to_string(x.shape()));
    if (x.size(0) != stored.size())
      fail(array.source, "it holds {} samples, but {} holds {}", x.size(0), stored.inputs[0].source,
           stored.size());
  }
}

// Makes a split fit the model.
Stored settled(Stored stored, Intake& intake) {
  const std::vector<quant::ValueInfo>& inputs = intake.model.inputs;
  const Request& request = intake.request;
  if (stored.pictures.empty()) request.refuse_picture_flags(stored.source);
  if (stored.pictures.empty() && request.preprocessing.resize)
    intake.note("--resize applies to pictures only; arrays and tables keep their size.");
  expect_samples(stored);
  for (size_t i = 0; i < stored.inputs.size(); ++i)
    stored.inputs[i].values = checked_values(stored.inputs[i], inputs[i].dtype);
  settle_pixels(stored, intake);
  for (size_t i = 0; i < stored.inputs.size(); ++i)
    stored.inputs[i].values = fitted(stored.inputs[i], inputs[i], intake);
  if (intake.purpose == Purpose::Running) {
    stored.targets = {};
    stored.labels.reset();
  }
  settle_targets(stored, intake);
  return stored;
}

void expect_inputs(const std::string& source, size_t given, const Intake& intake) {
  const std::vector<quant::ValueInfo>& inputs = intake.model.inputs;
  if (given == inputs.size()) return;
  fail(source, "the model has {} inputs, so it needs an .npz with arrays named {}", inputs.size(),
       intake.input_names());
}

Stored read_found(const Found& found, Intake& intake) {
  if (!found.table.empty()) {
    expect_inputs(found.table.string(), 1, intake);
    return read_table(found.table, intake);
  }
  const std::string& source = found.inputs[0].source;
  expect_inputs(source, found.inputs.size(), intake);
  if (intake.purpose == Purpose::Measuring && !found.no_labels_file.empty())
    intake.note(found.no_labels_file + ".");
  return {.source = source, .inputs = found.inputs, .targets = found.targets};
}

// A test split without targets, as a competition has one, serves only if nothing has any.
void expect_targets(const Stored& test, const StoredSplits& splits, const Intake& intake) {
  const bool needed = splits.main ? splits.main->has_targets() : intake.purpose != Purpose::Running;
  if (needed && !test.has_targets()) throw Unlabelled(test.source + ", which has no labels");
}

// Names in a table are sorted over all splits, unless the model knows them.
bool needs_more_names(const Stored& test, const Intake& intake) {
  if (!test.labels || intake.model.metadata.contains(keys::kClasses)) return false;
  const std::vector<Labels::Label>& labels = test.labels->distinct();
  return std::ssize(labels) < intake.class_count() &&
         std::ranges::any_of(labels, [](const auto& label) { return !number(label.name); });
}

StoredSplits read_files(const fs::path& path, Wanted wanted, Intake& intake) {
  Source source(path, intake.reading.notes,
                [&](const Archive& archive) { return sort_for_model(archive, intake); });
  StoredSplits splits;
  const auto read_main = [&] { splits.main = settled(read_found(source.main(), intake), intake); };
  if (wanted != Wanted::Test) read_main();
  if (wanted == Wanted::Both || (wanted == Wanted::Test && !source.names_main())) {
    source.offer_tests([&](const Found& found) {
      Stored test = read_found(found, intake);
      expect_targets(test, splits, intake);
      splits.test = settled(std::move(test), intake);
    });
  }
  if (!splits.main && (!splits.test || needs_more_names(*splits.test, intake))) read_main();
  return splits;
}

StoredSplits read_pictures(const Survey& found, Wanted wanted, Intake& intake) {
  expect_inputs(found.root.path.string(), 1, intake);
  std::map<SplitKind, Stored> all = picture_splits(found, intake);
  // The kinds are in the order training, validation, test.
  Stored main = std::move(all.extract(all.begin()).mapped());
  StoredSplits splits;
  if (wanted != Wanted::Test) splits.main = settled(main, intake);
  for (const SplitKind kind : {SplitKind::Test, SplitKind::Validation}) {
    if (wanted == Wanted::Main || splits.test || !all.contains(kind)) continue;
    Stored& test = all.at(kind);
    if (main.has_targets() && !test.has_targets() && intake.purpose != Purpose::Running) {
      intake.note(fmt::format("Left out {}, which has no class folders.", test.source));
    } else {
      splits.test = settled(std::move(test), intake);
    }
  }
  if (!splits.main && !splits.test) splits.main = settled(std::move(main), intake);
  return splits;
}

StoredSplits read_folder(const fs::path& path, Wanted wanted, Intake& intake) {
  const Survey found = survey(path);
  // Arrays and tables come first, as a few pictures often lie beside them.
  if (found.data_files > 0 || !found.obstacle.empty()) {
    const Intake before = intake;
    try {
      return read_files(path, wanted, intake);
    } catch (const Error&) {
      if (found.data_files > 0 && found.root.total <= 2 * found.data_files) throw;
    }
    intake.reading = before.reading;
    intake.pixels = before.pixels;
  }
  if (!found.obstacle.empty()) throw Error(found.obstacle);
  if (found.root.total > 0) return read_pictures(found, wanted, intake);
  if (found.other_pictures > 0)
    fail(path.string(), "its {} pictures are neither PNG nor JPEG; convert them",
         found.other_pictures);
  fail(path.string(),
       "the folder holds no IDX file such as train-images-idx3-ubyte, and no .csv, .npy or .npz, "
       "nor any PNG or JPEG picture");
}

}  // namespace

StoredSplits read_stored(const fs::path& path, Wanted wanted, Intake& intake) try {
  std::error_code absent;
  if (fs::is_directory(path, absent)) return read_folder(path, wanted, intake);
  if (fs::exists(path, absent) && is_picture(path))
    fail(path.string(), "it is one picture; give the folder that holds the pictures");
  return read_files(path, wanted, intake);
} catch (const Error& error) {
  throw Error(printable(error.what()));
}

}  // namespace datasets
