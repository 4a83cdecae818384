// `stepgrad bench`: the time of a call of the engine.
#include <fmt/format.h>

#include <algorithm>
#include <chrono>

#include <stepgrad/stepgrad.hpp>

#include "cli/commands.hpp"

using namespace stepgrad;

namespace commands {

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
