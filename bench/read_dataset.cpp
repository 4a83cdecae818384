// For reading.py: reads a dataset as --data does, and prints the cost and the result as JSON.
#include <fmt/format.h>

#include <chrono>
#include <fstream>

#include "data/dataset.hpp"

namespace {

// Unlike getrusage's, this peak does not start at the size of the parent process.
double peak_megabytes() {
  std::ifstream status("/proc/self/status");
  for (std::string line; std::getline(status, line);) {
    if (line.starts_with("VmHWM:")) return std::stod(line.substr(6)) * 1024 / 1e6;
  }
  throw std::runtime_error("/proc/self/status has no VmHWM");
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 2) {
    fmt::print(stderr, "usage: read_dataset DATA\n");
    return 2;
  }
  const auto start = std::chrono::steady_clock::now();
  const datasets::Dataset data = datasets::read(argv[1]);
  const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
  fmt::print("{{\"seconds\": {}, \"peak_mb\": {}, \"content\": \"{}, {}\"}}\n", time.count(),
             peak_megabytes(), data.train.fingerprint(), data.test.fingerprint());
} catch (const std::exception& error) {
  fmt::print(stderr, "error: {}\n", error.what());
  return 1;
}
