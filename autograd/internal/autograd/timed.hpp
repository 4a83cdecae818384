#pragma once

#include <chrono>
#include <string_view>

#include <stepgrad/autograd/profiler.hpp>

namespace stepgrad::detail {

/// Adds its lifetime to the calling thread's Profiler, if there is one. Ops that run within an op
/// are part of the outer one.
class Timed {
 public:
  explicit Timed(std::string_view op, double ProfileRow::*column = &ProfileRow::forward_ms);
  Timed(const Timed&) = delete;
  Timed& operator=(const Timed&) = delete;
  ~Timed();

 private:
  Profiler* profiler_;
  double* total_ = nullptr;
  std::chrono::steady_clock::time_point start_;
};

}  // namespace stepgrad::detail
