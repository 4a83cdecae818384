#include "training_data.hpp"

#include <fmt/format.h>

#include <stepgrad/core/distributed.hpp>

datasets::Dataset training_data(const std::filesystem::path& path,
                                const datasets::Options& options) {
  const std::filesystem::path root = STEPGRAD_SOURCE_DIR;
  const bool sample = path.empty() && !exists(root / "data/mnist");
  datasets::Dataset data = datasets::read(
      path.empty() ? root / (sample ? "examples/mnist_sample" : "data/mnist") : path, options);
  if (sample) {
    data.notes = {
        "Using the sample of MNIST that comes with stepgrad; `./run data` downloads all of it."};
  }
  if (stepgrad::distributed::rank() == 0) {
    for (const std::string& note : data.notes) fmt::print(stderr, "{}\n", note);
  }
  return data;
}
