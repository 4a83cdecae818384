#include "data/for_model/model_data.hpp"

#include <algorithm>
#include <fstream>

#include <stepgrad/autograd/shape.hpp>

#include "core/fail.hpp"
#include "core/kernels/layout.hpp"
#include "data/csv_lines.hpp"
#include "data/for_model/classes.hpp"
#include "data/for_model/order.hpp"
#include "data/for_model/picture_input.hpp"
#include "data/for_model/shapes.hpp"
#include "data/for_model/stored.hpp"
#include "data/for_model/targets.hpp"
#include "data/keys.hpp"
#include "data/text.hpp"

namespace fs = std::filesystem;
using namespace stepgrad;
using detail::fail;

namespace datasets {
namespace {

void feed_pictures(Feed& feed, const Stored& stored, const Intake& intake) {
  const auto paths = std::make_shared<const std::vector<std::string>>(stored.pictures);
  const PictureInput reader(intake, intake.model.inputs[0], stored.source);
  feed.decodes = true;
  feed.stored = [paths, reader](std::span<const int64_t> indices) {
    return Tensors{reader.read(*paths, indices)};
  };
  feed.name_of = [paths](int64_t index) { return printable((*paths)[index]); };
}

void feed_arrays(Feed& feed, const Stored& stored, const Intake& intake) {
  std::optional<Normalizer> from_levels;
  if (intake.as_pixels()) from_levels.emplace(detail::kUnrecordedPixels, intake.model.inputs[0]);
  feed.stored = [arrays = stored.inputs, inputs = intake.model.inputs,
                 from_levels](std::span<const int64_t> indices) {
    Tensors batch;
    for (size_t i = 0; i < arrays.size(); ++i)
      batch.push_back(cast(detail::kernels::take(arrays[i].values, 0, indices), inputs[i].dtype));
    if (from_levels) batch[0] = (*from_levels)(batch[0]);
    return batch;
  };
  feed.name_of = [source = printable(stored.source), lines = stored.lines](int64_t index) {
    return lines.empty() ? fmt::format("{}[{}]", source, index) : line_in(source, lines[index]);
  };
}

// Puts one command's data together from the splits that were read.
class Assembly {
 public:
  Assembly(const Consumer& model, const Request& request, Purpose purpose)
      : intake(model, request, purpose) {
    for (const quant::ValueInfo& input : model.inputs)
      normalizers_.emplace_back(intake.preprocessing, input);
    const Preprocessing& flags = request.preprocessing;
    const auto is_float = [](const auto& input) { return input.dtype == DType::Float32; };
    if ((flags.divisor.value_or(1) != 1 || !flags.mean.empty() || !flags.std.empty()) &&
        std::ranges::none_of(model.inputs, is_float)) {
      throw Error(
          "the model takes integers, which keep their values; leave out --divisor, --mean and "
          "--std");
    }
    data.inputs = model.inputs;
    if (model.inputs.size() == 1 && is_float(model.inputs[0])) {
      data.channel_axis = channel_axis_of(model.inputs[0].shape);
      if (data.channel_axis && normalizers_[0].axis()) data.channel_axis = normalizers_[0].axis();
      data.stored_zero = normalizers_[0].zero();
    }
  }

  void name_classes(std::initializer_list<const std::optional<Stored>*> splits) {
    std::vector<const Stored*> present;
    for (const std::optional<Stored>* split : splits) {
      if (*split) present.push_back(&**split);
    }
    classes_ = settle_classes(present, intake);
    if (intake.class_count() > 0) data.classes = classes_;
  }

  Feed feed_of(const Stored& stored, const char* role) {
    Feed feed{.size = stored.size()};
    feed.sample_size = sample_size(data.inputs);
    (stored.pictures.empty() ? feed_arrays : feed_pictures)(feed, stored, intake);
    add_targets(feed, stored, classes_, intake);
    std::string targets = intake.purpose == Purpose::Running ? "" : " without targets";
    if (feed.kind == Targets::Reals) targets = " with real targets";
    if (feed.kind == Targets::Classes)
      targets = fmt::format(" for {} classes ({})", classes_.size(), listed(classes_));
    intake.note(fmt::format("Read {} {}{}{}{} from {}.", feed.size, role,
                            feed.decodes ? "picture" : "sample", feed.size == 1 ? "" : "s", targets,
                            stored.source));
    return feed;
  }

  Split select(const Feed& feed, std::vector<int64_t> indices) const {
    return split_of(feed, std::move(indices), normalizers_);
  }

  Split held_out(const Feed& feed, const Order& order) const {
    std::vector<int64_t> indices = share_of(feed, order, Share::HeldOut);
    std::ranges::sort(indices);
    return select(feed, std::move(indices));
  }

  ModelData finish() {
    data.are_images = guesses_pixels(intake.model, intake.request) ? intake.as_pixels()
                                                                   : data.channel_axis.has_value();
    data.metadata = with_record(std::move(data.metadata));
    for (const std::string& note : intake.reading.notes) data.notes.push_back(printable(note));
    return std::move(data);
  }

  Intake intake;
  ModelData data;

 private:
  // A model that gets pixels as the first release gave them stays without the record, and so goes
  // on getting them.
  Metadata with_record(Metadata metadata) const {
    const Options& options = intake.request.options;
    // What can be told from a table again is left out, so that the file is the same as from arrays.
    metadata.merge(metadata_of(data.classes, options,
                               intake.as_pixels() ? intake.reading.labels_first : std::nullopt));
    if (!intake.as_pixels()) {
      metadata[detail::kPreprocessingKey] = record_of(intake.preprocessing);
      if (!options.label_column.empty()) metadata[keys::kLabelColumn] = options.label_column;
    }
    metadata.insert(intake.model.metadata.begin(), intake.model.metadata.end());
    return metadata;
  }

  std::vector<Normalizer> normalizers_;
  std::vector<std::string> classes_;
};

// The order in which the model's own training held samples out, if that was on this data.
std::optional<Order> recorded_order(const Stored& stored, const Feed& feed, const Intake& intake) {
  const std::string recorded = intake.recorded(keys::kHeldOutFrom);
  if (!recorded.starts_with(fmt::format("{} ", feed.size))) return std::nullopt;
  // mnist_qat goes by the stored order.
  if (!feed.decodes && feed.kind == Targets::Classes &&
      recorded == Samples{stored.inputs[0].values, feed.targets}.fingerprint()) {
    return Order{feed.all(), recorded};
  }
  Order order = order_of(feed);
  return order.fingerprint == recorded ? std::optional(std::move(order)) : std::nullopt;
}

ModelData read_one(const Consumer& model, const Request& request, Purpose purpose) {
  Assembly assembly(model, request, purpose);
  const StoredSplits splits = read_stored(request.data, Wanted::Test, assembly.intake);
  assembly.name_classes({&splits.test, &splits.main});
  const Stored& stored = splits.test ? *splits.test : *splits.main;
  const Feed feed = assembly.feed_of(stored, splits.test ? "test " : "");
  const std::optional<Order> order =
      purpose == Purpose::Measuring ? recorded_order(stored, feed, assembly.intake) : std::nullopt;
  Split& test = assembly.data.test;
  if (order && feed.size > 1) {
    test = assembly.held_out(feed, *order);
    assembly.intake.note(fmt::format(
        "The model was trained on {}, so only the {} {} that were held out count.", stored.source,
        test.samples->size(), assembly.intake.as_pixels() ? "images" : "samples"));
  } else {
    test = assembly.select(feed, feed.all());
  }
  return assembly.finish();
}

}  // namespace

ModelData read_for(const Consumer& model, const Request& request) {
  Assembly assembly(model, request, Purpose::Training);
  Intake& intake = assembly.intake;
  ModelData& data = assembly.data;
  const bool apart = !request.test_data.empty();
  StoredSplits splits = read_stored(request.data, apart ? Wanted::Main : Wanted::Both, intake);
  if (apart) {
    StoredSplits others = read_stored(request.test_data, Wanted::Test, intake);
    splits.test = std::move(others.test ? others.test : others.main);
  }
  assembly.name_classes({&splits.main, &splits.test});
  const Feed all = assembly.feed_of(*splits.main, "");
  std::optional<Order> order =
      splits.test ? std::nullopt : recorded_order(*splits.main, all, intake);
  if (splits.test) {
    const Feed test = assembly.feed_of(*splits.test, "test ");
    data.test = assembly.select(test, test.all());
  }
  if (!order) order = order_of(all);
  if (splits.test) {
    data.train = assembly.select(all, order->indices);
  } else {
    if (all.size == 1)
      fail(splits.main->source,
           "it holds one sample, so none can be held out; give more, or --test-data");
    data.train = assembly.select(all, share_of(all, *order, Share::Training));
    data.test = assembly.held_out(all, *order);
    data.metadata[keys::kHeldOutFrom] = order->fingerprint;
    intake.note(fmt::format("There are no test samples, so {} of these are held out.",
                            data.test.samples->size()));
  }
  data.fingerprint =
      fmt::format("{} of {}, {}", data.train.samples->size(), order->fingerprint,
                  intake.as_pixels() ? "as pixels" : record_of(intake.preprocessing));
  return assembly.finish();
}

ModelData read_test_for(const Consumer& model, const Request& request) {
  return read_one(model, request, Purpose::Measuring);
}

ModelData read_inputs_for(const Consumer& model, const Request& request) {
  return read_one(model, request, Purpose::Running);
}

bool is_dataset(const fs::path& path) {
  std::error_code absent;
  if (fs::is_directory(path, absent)) return true;
  // A pipe cannot be looked into, and has been taken for a .npy file since the first release.
  if (!fs::is_regular_file(path, absent) || is_picture(path) ||
      lowered(path.extension().string()) == ".npy")
    return false;
  std::string start(6, '\0');
  std::ifstream(path, std::ios::binary).read(start.data(), std::ssize(start));
  return start != "\x93NUMPY";
}

}  // namespace datasets
