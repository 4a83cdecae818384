#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <vector>

namespace stepgrad::detail {

/// Threads that stand by while their leader goes through many short jobs. OpenMP's barriers cost
/// system calls, and a job here costs a few cache lines.
class Team {
 public:
  using Job = std::function<void(int member)>;

  explicit Team(int size) : shares_(size) {}

  int size() const { return static_cast<int>(shares_.size()); }

  /// For the leader: calls the job once for each member, and it must not throw. The leader
  /// takes over the share of a member who has not begun, so one without a CPU holds up nobody.
  void run(const Job& job);
  void dismiss() { posted_.job = kDismissed; }

  /// For each other member; returns once it is dismissed.
  void stand_by(int member);

 private:
  static constexpr int64_t kDismissed = -1;

  // Jobs are numbered from 1. Each of these has a cache line of its own.
  struct alignas(64) Posted {
    std::atomic<int64_t> job = 0;
    const Job* body = nullptr;
  };
  struct alignas(64) Share {
    std::atomic<int64_t> begun = 0;
    std::atomic<int64_t> done = 0;
  };

  void try_share(int member, int64_t job);

  Posted posted_;
  std::vector<Share> shares_;
};

}  // namespace stepgrad::detail
