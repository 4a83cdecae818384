#include "commands.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <chrono>

#include <stepgrad/core/npy.hpp>

#include "digits.hpp"

using namespace stepgrad;

namespace commands {

void evaluate(const Model& model, const std::string& folder) {
  const Digits digits = Digits::read(folder, Digits::Split::Test);
  const std::vector<quant::ValueInfo> outputs = model.outputs();
  if (outputs.size() != 1 || outputs[0].shape.size() != 2)
    throw Error("eval needs a model whose one output is logits [N, classes]");
  fmt::print("accuracy {:.2f}% on {} images\n", digits.accuracy(digits.predict(model)),
             digits.size());
}

void run(const Model& model, const std::vector<std::string>& inputs,
         const std::vector<std::string>& outputs) {
  const std::vector<quant::ValueInfo> wanted = model.inputs();
  Tensors given;
  for (size_t i = 0; i < inputs.size(); ++i) {
    // Reals convert, but integers do not: they are most likely pixels that were never scaled.
    const Tensor x = load_npy(inputs[i]);
    const bool real = x.dtype() == DType::Float64 || x.dtype() == DType::Float16;
    given.push_back(real && wanted[i].dtype == DType::Float32 ? cast(x, DType::Float32) : x);
  }
  const Tensors results = model(given);
  for (size_t i = 0; i < outputs.size(); ++i) save_npy(results[i], outputs[i]);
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
    for (double total = 0; times.empty() || total < 1000 * seconds; total += times.back()) {
      const Clock::time_point start = Clock::now();
      model(inputs);
      times.push_back(std::chrono::duration<double, std::milli>(Clock::now() - start).count());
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
