#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <utility>
#include <vector>

namespace stepgrad {

namespace detail {
class Timed;
}

/// The time of one op in one layer. A fused chain counts for the op that ends or reads it.
struct ProfileRow {
  std::string layer;
  std::string op;
  int64_t calls = 0;
  double forward_ms = 0;
  double backward_ms = 0;
};

/// While one lives, it times the calling thread's ops, forward and backward, and optimizer steps.
class Profiler {
 public:
  Profiler();
  Profiler(const Profiler&) = delete;
  Profiler& operator=(const Profiler&) = delete;
  ~Profiler();

  /// What it has measured so far, the costliest first.
  std::vector<ProfileRow> rows() const;

 private:
  friend class detail::Timed;
  std::map<std::pair<std::string, std::string>, ProfileRow> rows_;
  Profiler* outer_;
};

/// The rows as a table, with each one's share of their total.
std::string to_string(const Profiler& profiler);

}  // namespace stepgrad
