#include "data/for_model/targets.hpp"

#include <algorithm>
#include <cmath>

#include <stepgrad/autograd/shape.hpp>

#include "core/fail.hpp"
#include "data/for_model/input_arrays.hpp"
#include "data/for_model/shapes.hpp"

using namespace stepgrad;
using detail::fail;

namespace datasets {
namespace {

bool all_values(const Tensor& values, bool (*test)(double)) {
  bool all = true;
  visit_values(values, [&](std::span<const double> some, int64_t /*first*/) {
    all = all && std::ranges::all_of(some, test);
  });
  return all;
}

bool is_whole(double value) { return value == std::trunc(value); }
bool is_share(double value) { return value >= 0 && value <= 1; }

void drop_targets(Stored& stored, Intake& intake, const std::string& what) {
  intake.note(fmt::format("Left out {}, since {}.", what, intake.output_text()));
  stored.targets = {};
  stored.labels.reset();
}

void take_labels(Stored& stored) {
  const Tensor& y = stored.targets.values;
  const Tensor rows = reshape(y, {y.size(0), sample_size(y.shape())});
  if (stored.lines.empty() || rows.size(1) > 1) {
    stored.labels = labels_of({stored.targets.source, rows}, "sample");
  } else {
    stored.labels.emplace(stored.source, "line");
    const auto values = cast(rows, DType::Float64).read<double>();
    for (size_t i = 0; i < values.size(); ++i)
      stored.labels->add(fmt::format("{}", values[i]), stored.lines[i]);
  }
  stored.targets = {};
}

void take_reals(Stored& stored, const Fit& reals, Intake& intake) {
  const bool one = intake.output_size() == 1;
  if (one ? all_values(reals.values, is_whole)
          : intake.class_count() > 0 && all_values(reals.values, is_share)) {
    intake.note(one ? "The model has one output value, so the targets are taken as real values, "
                      "though they are whole numbers."
                    : "The targets have the output's shape and are not one-hot, so they are taken "
                      "as real values; for classes, give each sample's label.");
  }
  if (reals.change != nullptr && !one) {
    intake.note(fmt::format("The targets {}, from {} to the model's {}.", reals.change,
                            to_string(batch_shape(stored.targets.values.shape(), -1)),
                            to_string(intake.model.outputs[0].shape)));
  }
  stored.targets.values = cast(reals.values, DType::Float32);
}

void settle_numbers(Stored& stored, Intake& intake) {
  const std::string& source = stored.targets.source;
  Tensor& y = stored.targets.values;
  if (y.rank() == 0 || y.size(0) != stored.size() || y.numel() == 0) {
    fail(source, "it holds {} {} for {} samples; there must be a label or target for each",
         to_string(y.dtype()), to_string(y.shape()), stored.size());
  }
  y = checked_values(stored.targets, DType::Float32);
  const int64_t width = sample_size(y.shape());
  const int64_t classes = intake.class_count();
  const bool one_hot = std::ranges::count(y.shape(), width) > 0 && is_one_hot(y);
  // The first release took one-hot rows of any length.
  if (one_hot && classes > 0 && (width == classes || intake.as_pixels())) {
    intake.note("The targets are one-hot rows, so they are taken as class labels.");
    return take_labels(stored);
  }
  if (intake.output_size() > 0) {
    if (const std::optional<Fit> reals = fit(y, intake.model.outputs[0].shape))
      return take_reals(stored, *reals, intake);
  }
  if (width == 1 && classes > 0) return take_labels(stored);
  const bool scores = classes > 0 || intake.output_size() == 1;
  if (!scores && all_values(y, is_whole)) return drop_targets(stored, intake, "the labels");
  if (intake.model.outputs.size() != 1 || intake.output_size() == 0)
    return drop_targets(stored, intake, "the targets " + to_string(batch_shape(y.shape(), -1)));
  if (one_hot) {
    fail(source, "its one-hot labels have {} classes, but {}; give data with the model's classes",
         width, intake.output_text());
  }
  fail(source, "its targets are {}, but {}; give real targets in that shape, {}or none",
       to_string(y.shape()), intake.output_text(), classes > 0 ? "a label for each sample, " : "");
}

}  // namespace

void settle_targets(Stored& stored, Intake& intake) {
  if (stored.targets.values.defined()) settle_numbers(stored, intake);
  if (stored.labels && intake.classes_wanted() == 0) drop_targets(stored, intake, "the labels");
}

void add_targets(Feed& feed, const Stored& stored, const std::vector<std::string>& classes,
                 const Intake& intake) {
  if (!stored.has_targets() || (stored.labels && classes.empty())) return;
  feed.kind = stored.labels && intake.class_count() > 0 ? Targets::Classes : Targets::Reals;
  feed.targets =
      stored.labels ? tensor(class_indices(*stored.labels, classes)) : stored.targets.values;
  if (feed.kind == Targets::Reals) {
    const Tensor reals = cast(feed.targets, DType::Float32);
    feed.targets = from_bytes(
        reals.read_bytes(), batch_shape(intake.model.outputs[0].shape, feed.size), DType::Float32);
  }
}

}  // namespace datasets
