#include "cli/commands.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <chrono>

#include <stepgrad/stepgrad.hpp>

#include "data/dataset.hpp"

using namespace stepgrad;

namespace commands {

int64_t class_count(const Model& model) {
  const std::vector<quant::ValueInfo> outputs = model.outputs();
  const bool logits = outputs.size() == 1 && outputs[0].shape.size() == 2 &&
                      outputs[0].dtype == DType::Float32 && outputs[0].shape[0] == -1;
  return logits && outputs[0].shape[1] > 1 ? outputs[0].shape[1] : 0;
}

bool gives_one_value(const Model& model) {
  const std::vector<quant::ValueInfo> outputs = model.outputs();
  if (outputs.size() != 1 || outputs[0].dtype != DType::Float32) return false;
  const Shape& shape = outputs[0].shape;
  return !shape.empty() && shape[0] == -1 && std::ranges::count(shape, 1) == std::ssize(shape) - 1;
}

void evaluate(const Model& model, const std::string& data, datasets::Options options) {
  if (model.inputs().size() != 1 || class_count(model) == 0)
    throw Error(
        "eval needs a model of one input whose one output is logits [N, classes], of two classes "
        "or more");
  const Shape wanted = model.inputs()[0].shape;
  const bool flat = wanted.size() == 2;
  if (flat) options.image_size = {1, wanted[1]};
  if (wanted.size() > 2) options.image_size = {wanted[wanted.size() - 2], wanted.back()};
  const auto [test, notes] = datasets::read_test(data, options, model.metadata, class_count(model));

  const int64_t pixels = test.images.numel() / test.size();
  const bool fits = flat ? wanted[1] == pixels
                         : test.image_size() == options.image_size && wanted.size() <= 4 &&
                               test.channels() == (wanted.size() == 4 ? wanted[1] : 1);
  if (!fits) {
    throw Error(fmt::format("{}: its images are {}, but the model takes {}", data,
                            to_string(test.images.shape()), to_string(wanted)));
  }
  for (const std::string& note : notes) fmt::print(stderr, "{}\n", note);
  const auto logits = [&](const Tensor& images) { return model(reshape(images, wanted)); };
  fmt::print("accuracy {:.2f}% on {} images\n", test.accuracy(test.predict(logits)), test.size());
}

void bench(const Model& model, const BenchOptions& options) {
  using Clock = std::chrono::steady_clock;
  Tensors inputs;
  for (quant::ValueInfo input : model.inputs()) {
    input.shape[0] = options.batch_size;
    inputs.push_back(cast(rand(input.shape), input.dtype));
  }
  const auto time_calls = [&](double seconds) {
    std::vector<double> times;
    double total = 0;
    while (times.empty() || total < 1000 * seconds) {
      const Clock::time_point start = Clock::now();
      model(inputs);
      times.push_back(std::chrono::duration<double, std::milli>(Clock::now() - start).count());
      total += times.back();
    }
    return times;
  };
  // The first calls plan the program, start the threads and fill the caches.
  time_calls(options.seconds / 5);
  std::vector<double> times = time_calls(options.seconds);
  std::ranges::sort(times);
  const double median = times[times.size() / 2];
  const double low = times[times.size() / 10];
  const double high = times[times.size() * 9 / 10];
  if (options.json) {
    fmt::print(
        "{{\"median_ms\": {:.6f}, \"p10_ms\": {:.6f}, \"p90_ms\": {:.6f}, \"calls\": {}, "
        "\"batch_size\": {}, \"threads\": {}}}\n",
        median, low, high, times.size(), options.batch_size, num_threads());
    return;
  }
  fmt::print("median {:.4f} ms, with 80% of {} calls from {:.4f} to {:.4f} ms\n", median,
             times.size(), low, high);
  fmt::print("{:.0f} samples/s at batch size {} on {} thread{}\n",
             1000 * static_cast<double>(options.batch_size) / median, options.batch_size,
             num_threads(), num_threads() == 1 ? "" : "s");
}

}  // namespace commands
