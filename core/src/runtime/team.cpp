#include "runtime/team.hpp"

#include <thread>

namespace stepgrad::detail {
namespace {

// After some microseconds it offers its CPU, which the awaited thread may need.
template <class Condition>
void wait_until(const Condition& holds) {
  constexpr int64_t kSpins = 500;
  for (int64_t spins = 0; !holds(); ++spins) {
    if (spins >= kSpins) std::this_thread::yield();
#ifdef __x86_64__
    __builtin_ia32_pause();
#endif
  }
}

}  // namespace

// Only whoever wins a share reads the body, and the leader keeps that until all shares are done.
void Team::try_share(int member, int64_t job) {
  Share& share = shares_[member];
  int64_t before = job - 1;
  if (share.begun != before || !share.begun.compare_exchange_strong(before, job)) return;
  (*posted_.body)(member);
  share.done.store(job, std::memory_order_release);
}

void Team::run(const Job& job) {
  const int64_t number = posted_.job + 1;
  posted_.body = &job;
  posted_.job.store(number, std::memory_order_release);
  job(0);
  for (int member = 1; member < size(); ++member) try_share(member, number);
  for (int member = 1; member < size(); ++member)
    wait_until([&] { return shares_[member].done == number; });
}

void Team::stand_by(int member) {
  for (int64_t job = 0;;) {
    const int64_t last = job;
    wait_until([&] { return (job = posted_.job) != last; });
    if (job == kDismissed) return;
    try_share(member, job);
  }
}

}  // namespace stepgrad::detail
