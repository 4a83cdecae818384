// `stepgrad run`: from .npy files and pictures to .npy files, classes or values.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include <stepgrad/stepgrad.hpp>

#include "cli/commands.hpp"
#include "data/dataset.hpp"
#include "data/text.hpp"
#include "pictures/picture.hpp"

using namespace stepgrad;

namespace commands {
namespace {

Tensor load_picture(const std::string& path, const quant::ValueInfo& wanted,
                    const RunOptions& options) {
  Shape shape = wanted.shape;
  const int64_t channels = shape.size() == 4 ? shape[1] : 1;
  if (wanted.dtype != DType::Float32 || shape.size() < 3 || shape.size() > 4 ||
      (channels != 1 && channels != 3)) {
    throw Error(
        fmt::format("{}: a picture needs an input of float32 [N, 1 or 3, H, W] or [N, H, W], but "
                    "the model's is {} {}",
                    path, to_string(wanted.dtype), to_string(shape)));
  }
  Tensor x = pictures::read(path, {channels, options.invert, options.transpose});
  const Pair size(shape[shape.size() - 2], shape.back());
  if (Pair(x.size(2), x.size(3)) != size) {
    fmt::print(stderr, "{}: resized from {}x{} to {}x{}.\n", path, x.size(2), x.size(3), size.h,
               size.w);
    x = adaptive_avg_pool2d(x, size);
  }
  if (std::ranges::max(x.read<float>()) == 0) {
    fmt::print(stderr, "{}: the model sees only black; try {} --invert.\n", path,
               options.invert ? "without" : "with");
  }
  shape[0] = 1;
  return reshape(x, shape);
}

bool is_picture(const std::string& path) {
  const std::string extension = datasets::lowered(std::filesystem::path(path).extension().string());
  return pictures::is_picture(path) ||
         datasets::is_among(extension, ".png .jpg .jpeg .gif .bmp .tif .tiff .webp .heic");
}

Tensor load_array(const std::string& path, const quant::ValueInfo& wanted) {
  Tensor x = load_npy(path);
  // Reals convert, but integers do not: they are most likely pixels that were never scaled.
  const bool real = x.dtype() == DType::Float64 || x.dtype() == DType::Float16;
  if (real && wanted.dtype == DType::Float32) x = cast(x, DType::Float32);
  if (x.dtype() == DType::Float32 &&
      !std::ranges::all_of(x.read<float>(), [](float value) { return std::isfinite(value); })) {
    throw Error(path + ": it holds NaN or infinity");
  }
  const bool lacks_channel = x.rank() == 3 && wanted.shape == Shape{-1, 1, x.size(1), x.size(2)};
  return lacks_channel ? unsqueeze(x, 1) : x;
}

// The arguments of one call, from the files that start at `first`.
Tensors load_inputs(const std::vector<quant::ValueInfo>& wanted, const RunOptions& options,
                    size_t first) {
  Tensors given;
  bool any_picture = false;
  for (size_t i = 0; i < wanted.size(); ++i) {
    const std::string& path = options.inputs[first + i];
    const bool picture = is_picture(path);
    given.push_back(picture ? load_picture(path, wanted[i], options) : load_array(path, wanted[i]));
    any_picture = any_picture || picture;
  }
  if (!any_picture && (options.invert || options.transpose)) {
    throw Error(fmt::format("{}: {} is for pictures, not for arrays", options.inputs[first],
                            options.invert ? "--invert" : "--transpose"));
  }
  return given;
}

void print_answers(const std::string& path, const std::vector<std::string>& answers) {
  for (size_t i = 0; i < answers.size(); ++i)
    fmt::print("{}{}: {}\n", path, answers.size() == 1 ? "" : fmt::format("[{}]", i), answers[i]);
}

std::vector<std::string> classes_of(const Tensor& logits, const std::vector<std::string>& names) {
  const auto classes = argmax(logits, 1).read<int64_t>();
  const auto shares = softmax(logits, 1).read<float>();
  std::vector<std::string> answers;
  answers.reserve(classes.size());
  for (size_t i = 0; i < classes.size(); ++i) {
    answers.push_back(fmt::format("{} ({:.1f}%)", datasets::printable(names[classes[i]]),
                                  100 * shares[i * names.size() + classes[i]]));
  }
  return answers;
}

std::vector<std::string> values_of(const Tensor& output) {
  std::vector<std::string> answers;
  for (const float value : output.read<float>()) answers.push_back(fmt::format("{}", value));
  return answers;
}

}  // namespace

void run(const Model& model, const RunOptions& options) {
  const std::vector<quant::ValueInfo> wanted = model.inputs();
  std::vector<std::string> names;
  if (options.outputs.empty() && class_count(model) > 0)
    names = datasets::class_names(model.metadata, class_count(model));
  std::vector<Tensors> results(options.outputs.size());
  // A model of one input takes any number of files, one after another.
  for (size_t first = 0; first < options.inputs.size(); first += wanted.size()) {
    const Tensors given = load_inputs(wanted, options, first);
    Tensors outputs;
    try {
      outputs = model(given);
    } catch (const Error& error) {
      if (wanted.size() > 1) throw;
      throw Error(fmt::format("{}: {}", options.inputs[first], error.what()));
    }
    if (results.empty()) {
      print_answers(options.inputs[first],
                    names.empty() ? values_of(outputs[0]) : classes_of(outputs[0], names));
    }
    for (size_t i = 0; i < results.size(); ++i) results[i].push_back(outputs[i]);
  }
  for (size_t i = 0; i < results.size(); ++i)
    save_npy(results[i].size() == 1 ? results[i][0] : concat(results[i]), options.outputs[i]);
}

}  // namespace commands
