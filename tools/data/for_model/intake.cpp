#include "data/for_model/intake.hpp"

#include <algorithm>

#include "core/fail.hpp"
#include "data/for_model/shapes.hpp"
#include "data/keys.hpp"
#include "data/text.hpp"

using namespace stepgrad;

namespace datasets {
namespace {

bool has_record(const Consumer& model) {
  return !model.is_onnx && model.metadata.contains(stepgrad::detail::kPreprocessingKey);
}

Preprocessing under_flags(const Consumer& model, const Preprocessing& flags) {
  Preprocessing settings;
  if (has_record(model))
    settings =
        stepgrad::detail::parse_record(model.metadata.at(stepgrad::detail::kPreprocessingKey));
  if (flags.divisor) settings.divisor = flags.divisor;
  if (!flags.mean.empty()) settings.mean = flags.mean;
  if (!flags.std.empty()) settings.std = flags.std;
  if (flags.resize) settings.resize = flags.resize;
  return settings;
}

}  // namespace

bool Request::sets_preprocessing() const {
  return preprocessing.divisor || !preprocessing.mean.empty() || !preprocessing.std.empty() ||
         preprocessing.resize;
}

void Request::refuse_picture_flags(const std::string& source) const {
  if (invert || transpose)
    detail::fail(source, "{} is for pictures, not for arrays", invert ? "--invert" : "--transpose");
}

bool guesses_pixels(const Consumer& model, const Request& request) {
  return !model.is_onnx && !has_record(model) && !request.sets_preprocessing();
}

Intake::Intake(const Consumer& consumer, const Request& asked, Purpose aim)
    : model(consumer),
      request(asked),
      purpose(aim),
      preprocessing(under_flags(consumer, asked.preprocessing)),
      reading{asked.options} {
  if (model.inputs.empty()) throw Error("the model has no input for data to go into");
  for (const quant::ValueInfo& input : model.inputs) {
    if (input.shape.empty() || sample_size(input.shape) == 0) {
      throw Error(
          fmt::format("the model's input {} is {}, but data needs one with a first axis "
                      "for the samples and fixed sizes after it",
                      cited(input.name), to_string(input.shape)));
    }
  }
  const std::string end = recorded(keys::kLabelColumn);
  if (end == "first" || end == "last") reading.labels_first = end == "first";
  double& white = reading.options.pixel_max;
  if (!guesses_pixels(model, request)) {
    pixels = false;
    if (white > 0) {
      throw Error(
          fmt::format("--pixel-max is for model files that record no preprocessing, and "
                      "goes with no flag that sets any; give --divisor {} instead",
                      white));
    }
  } else if (white == 0) {
    white = std::max(number(recorded(keys::kPixelMax)).value_or(0), 0.0);
  }
}

void Intake::note(const std::string& text) {
  if (std::ranges::count(reading.notes, text) == 0) reading.notes.push_back(text);
}

std::string Intake::recorded(const char* key) const {
  return model.metadata.contains(key) ? model.metadata.at(key) : "";
}

std::string Intake::input_names() const {
  std::vector<std::string> names(model.inputs.size());
  std::ranges::transform(model.inputs, names.begin(), cited, &quant::ValueInfo::name);
  return listed(names);
}

std::string Intake::output_text() const {
  return fmt::format("the model's {}output is {}", model.outputs.size() > 1 ? "first " : "",
                     model.outputs.empty() ? "absent" : to_string(model.outputs[0].shape));
}

int64_t Intake::output_size() const { return datasets::output_size(model.outputs); }

int64_t Intake::class_count() const { return datasets::class_count(model.outputs); }

}  // namespace datasets
