#include "data/for_model/input_arrays.hpp"

#include <algorithm>
#include <cmath>

#include <stepgrad/autograd/shape.hpp>

#include "core/dtype_table.hpp"
#include "core/fail.hpp"
#include "data/for_model/shapes.hpp"
#include "data/guess/archive.hpp"
#include "data/text.hpp"

using namespace stepgrad;
using detail::fail;

namespace datasets {
namespace {

// The split, if the key is `name` alone or with a split's word before or after it.
std::optional<SplitKind> split_for(std::string_view key, std::string_view name) {
  if (key == name) return SplitKind::None;
  if (name.empty() || (!key.starts_with(name) && !key.ends_with(name))) return std::nullopt;
  const Name rest = parse_name(key.starts_with(name) ? key.substr(name.size())
                                                     : key.substr(0, key.size() - name.size()));
  const bool only_split =
      rest.split != SplitKind::None && rest.role == Role::None && rest.dataset.empty();
  return only_split ? std::optional(rest.split) : std::nullopt;
}

// Puts an array with the input that it is named after; false if there is none.
bool place_input(const Archive& archive, const std::string& key, const Consumer& model,
                 Splits& splits) {
  for (size_t i = 0; i < model.inputs.size(); ++i) {
    if (const std::optional<SplitKind> kind = split_for(key, model.inputs[i].name)) {
      splits[*kind].inputs.resize(model.inputs.size());
      splits[*kind].inputs[i] = archive.member(key);
      return true;
    }
  }
  return false;
}

bool place_targets(const Archive& archive, const std::string& key, const Consumer& model,
                   Splits& splits) {
  const Name name = parse_name(key);
  std::optional<SplitKind> kind;
  if (name.role == Role::Labels && name.dataset.empty()) kind = name.split;
  if (!kind && !model.outputs.empty()) kind = split_for(key, model.outputs[0].name);
  if (!kind || !splits.contains(*kind) || splits[*kind].targets.values.defined()) return false;
  splits[*kind].targets = archive.member(key);
  return true;
}

void note_left_out(const Archive& archive, const std::vector<std::string>& keys, Intake& intake) {
  if (keys.empty()) return;
  intake.note(fmt::format("{}: left out what is neither an input nor targets of numbers: {}.",
                          archive.file, listed(keys)));
}

// Nothing unless every input has an array in each split.
Splits splits_by_name(const Archive& archive, Intake& intake) {
  Splits splits;
  std::vector<std::string> others;
  for (const auto& entry : archive.arrays.tensors) {
    if (!place_input(archive, entry.first, intake.model, splits)) others.push_back(entry.first);
  }
  for (const auto& entry : splits) {
    for (const Array& input : entry.second.inputs) {
      if (!input.values.defined()) return {};
    }
  }
  std::erase_if(others,
                [&](const auto& key) { return place_targets(archive, key, intake.model, splits); });
  for (const auto& entry : archive.skipped) others.push_back(entry.first);
  if (!splits.empty()) note_left_out(archive, others, intake);
  return splits;
}

// np.savez(file, x, y), or the same with two more for testing, where y may be real targets.
Splits splits_by_order(const Archive& archive) {
  const auto& arrays = archive.arrays.tensors;
  if (arrays.size() != 2 && arrays.size() != 4) return {};
  Splits splits;
  for (size_t i = 0; i < arrays.size(); i += 2) {
    const std::string x = fmt::format("arr_{}", i);
    const std::string y = fmt::format("arr_{}", i + 1);
    if (!arrays.contains(x) || !arrays.contains(y) || arrays.at(x).rank() == 0 ||
        arrays.at(y).rank() == 0 || arrays.at(x).size(0) != arrays.at(y).size(0)) {
      return {};
    }
    splits[i == 0 ? SplitKind::Train : SplitKind::Test] = {.inputs = {archive.member(x)},
                                                           .targets = archive.member(y)};
  }
  return splits;
}

// The one array that fits the model, with the one that is as long, if there is any, as targets.
Splits splits_by_shape(const Archive& archive, Intake& intake) {
  const auto& arrays = archive.arrays.tensors;
  const auto fits = [&](const auto& entry) {
    return arrays.size() == 1 ||
           (entry.second.rank() > 0 && fit(entry.second, intake.model.inputs[0].shape));
  };
  if (std::ranges::count_if(arrays, fits) != 1) return {};
  const auto& samples = *std::ranges::find_if(arrays, fits);
  Found found{.inputs = {archive.member(samples.first)}};
  std::vector<std::string> others;
  for (const auto& [key, values] : arrays) {
    if (key == samples.first) continue;
    if (values.rank() > 0 && values.size(0) == samples.second.size(0)) {
      if (found.targets.values.defined()) return {};
      found.targets = archive.member(key);
    } else if (parse_name(key).role == Role::Labels) {
      return {};
    } else {
      others.push_back(key);
    }
  }
  note_left_out(archive, others, intake);
  return {{SplitKind::None, found}};
}

bool is_real(DType dtype) { return detail::row_of(dtype).floating; }

}  // namespace

Splits sort_for_model(const Archive& archive, Intake& intake) {
  if (intake.model.inputs.size() > 1) {
    if (Splits splits = splits_by_name(archive, intake); !splits.empty()) return splits;
    std::vector<std::string> keys;
    keys.reserve(archive.arrays.tensors.size());
    for (const auto& entry : archive.arrays.tensors) keys.push_back(cited(entry.first));
    fail(archive.file,
         "the model has the inputs {}, but the arrays are {}; name one after each input, with "
         "_train and _test if there are two splits",
         intake.input_names(), listed(keys));
  }
  try {
    return guess_splits(archive, intake.reading.notes);
  } catch (const Error&) {
    if (Splits splits = splits_by_name(archive, intake); !splits.empty()) return splits;
    if (!archive.skipped.empty()) throw;
    if (Splits splits = splits_by_order(archive); !splits.empty()) return splits;
    if (Splits splits = splits_by_shape(archive, intake); !splits.empty()) return splits;
    throw;
  }
}

void visit_values(const Tensor& samples,
                  const std::function<void(std::span<const double>, int64_t)>& visit) {
  const int64_t stride = 1 + (1 << 16) / std::max<int64_t>(sample_size(samples.shape()), 1);
  for (int64_t first = 0; first < samples.size(0); first += stride)
    visit(cast(slice(samples, 0, first, first + stride), DType::Float64).read<double>(), first);
}

Tensor checked_values(const Array& array, DType wanted) {
  const Tensor& x = array.values;
  if (!is_real(x.dtype()) && (x.dtype() == wanted || is_real(wanted))) return x;
  const int64_t each = sample_size(x.shape());
  visit_values(x, [&](std::span<const double> values, int64_t first) {
    const Tensor some = from_bytes(std::as_bytes(values), {std::ssize(values)}, DType::Float64);
    const auto kept = cast(cast(some, wanted), DType::Float64).read<double>();
    for (int64_t i = 0; i < std::ssize(values); ++i) {
      if (is_real(wanted) ? std::isfinite(kept[i]) : kept[i] == values[i]) continue;
      const int64_t index = first + i / each;
      if (!std::isfinite(values[i])) {
        fail(array.source, "the sample at index {} holds {}; mend or delete it", index,
             std::isnan(values[i]) ? "NaN" : "infinity");
      }
      fail(array.source, "the sample at index {} holds {}, which the model's {} cannot hold", index,
           values[i], to_string(wanted));
    }
  });
  return size_of(x.dtype()) > size_of(wanted) ? cast(x, wanted) : x;
}

Tensor fitted(const Array& array, const quant::ValueInfo& input, Intake& intake) {
  const Shape& shape = array.values.shape();
  const bool several = intake.model.inputs.size() > 1;
  const std::optional<Fit> result = fit(array.values, input.shape);
  if (!result) {
    const char* remedy = "save the samples in that shape";
    if (shape == Shape(input.shape.begin() + 1, input.shape.end())) {
      remedy = "an array needs a first axis that counts the samples";
    } else if (is_image_shape(input.shape) && shape.size() > 2) {
      remedy = "save the samples in that shape, or as pictures, which are resized";
    }
    fail(array.source, "its samples are {}, but the model takes {}{}; {}", to_string(shape),
         to_string(input.shape), several ? " as " + cited(input.name) : "", remedy);
  }
  if (result->change != nullptr) {
    intake.note(fmt::format("The samples{} {}, from {} to the model's {}.",
                            several ? " of " + cited(input.name) : "", result->change,
                            to_string(batch_shape(shape, -1)), to_string(input.shape)));
  }
  return result->values;
}

}  // namespace datasets
