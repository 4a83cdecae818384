#pragma once

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <chrono>
#include <cstdint>
#include <cstdio>
#include <iostream>
#include <string_view>
#include <vector>

/// A worker's side of the exchange that bench/workers.py describes.
namespace bursts {

struct Request {
  size_t steps = 0;
  double seconds = 0;
  int64_t batch = 0;
  int threads = 0;
};

/// Waits for the next request; false once there are no more.
inline bool next(Request& request) {
  return static_cast<bool>(std::cin >> request.steps >> request.seconds >> request.batch >>
                           request.threads);
}

inline void reply(std::string_view json) {
  fmt::print("{}\n", json);
  std::fflush(stdout);
}

/// The milliseconds of each call of `step`, as a JSON array.
template <class Step>
std::string time(const Request& request, const Step& step) {
  using Clock = std::chrono::steady_clock;
  std::vector<double> times;
  for (double spent = 0; times.size() < request.steps || spent < 1000 * request.seconds;) {
    const Clock::time_point start = Clock::now();
    step();
    times.push_back(std::chrono::duration<double, std::milli>(Clock::now() - start).count());
    spent += times.back();
  }
  return fmt::format("[{:.4f}]", fmt::join(times, ","));
}

}  // namespace bursts
