#include <stepgrad/core/threads.hpp>

#include <omp.h>
#include <sched.h>

#include <atomic>
#include <chrono>
#include <exception>
#include <fstream>
#include <thread>
#include <utility>

#include "core/fail.hpp"
#include "core/parallel.hpp"
#include "environment.hpp"

namespace stepgrad {
namespace {

constexpr int kMostThreads = 1024;
// Below this many elements, waking the other threads costs more than they save.
constexpr int64_t kParallelCost = 32768;

std::atomic<int> chosen_threads = 0;
std::atomic<int> cpu_share = kMostThreads;
std::atomic<bool> spinning_stopped = false;
thread_local bool inside_parallel_for = false;

// The CPUs that the container may keep busy, under cgroup v2 or v1.
int64_t cpu_quota() {
  int64_t quota = 0;
  int64_t period = 0;
  if (!(std::ifstream("/sys/fs/cgroup/cpu.max") >> quota >> period)) {
    std::ifstream("/sys/fs/cgroup/cpu/cpu.cfs_quota_us") >> quota;
    std::ifstream("/sys/fs/cgroup/cpu/cpu.cfs_period_us") >> period;
  }
  return quota > 0 && period > 0 ? detail::ceil_div(quota, period) : kMostThreads;
}

int default_threads() {
  static const int asked = detail::count_in_environment("OMP_NUM_THREADS").value_or(0);
  static const int cpus = static_cast<int>(std::min<int64_t>(omp_get_num_procs(), cpu_quota()));
  return asked > 0 ? std::min(asked, kMostThreads) : std::min<int>(cpus, cpu_share);
}

using Clock = std::chrono::steady_clock;
using namespace std::chrono_literals;

// OpenMP's threads spin while they wait. When another process takes one of their CPUs, the spinner
// keeps the other from the thread that it waits for, and every parallel call costs a time slice.
// The runtime stops spinning once it has more threads than CPUs, so a sleeping team makes it stop,
// for oneDNN's calls too. The work is divided as before, so no result changes.
void stop_spinning_for_a_while() {
  if (spinning_stopped.exchange(true)) return;
  std::thread([] {
#pragma omp parallel num_threads(omp_get_num_procs() + 1)
    std::this_thread::sleep_for(2s);
    spinning_stopped = false;
  }).detach();
}

// Linux may wake a thread on the CPU of the one that woke it although another is idle, above all in
// a virtual machine. The two then take turns, which looks like a stall and would keep them
// sleeping.
void move_away_from(int cpu, int64_t team) {
  cpu_set_t allowed;
  if (cpu < 0 || sched_getcpu() != cpu || spinning_stopped) return;
  if (sched_getaffinity(0, sizeof allowed, &allowed) != 0 || CPU_COUNT(&allowed) < team) return;
  cpu_set_t others = allowed;
  CPU_CLR(cpu, &others);
  sched_setaffinity(0, sizeof others, &others);
  sched_setaffinity(0, sizeof allowed, &allowed);
}

// Takes note of a parallel call that lasted `stalled` longer than its slowest thread worked.
void watch_for_stalls(Clock::duration stalled) {
  constexpr int kInARow = 3;
  thread_local int count = 0;
  thread_local Clock::time_point last;
  if (stalled < 1ms || spinning_stopped) return;
  const Clock::time_point now = Clock::now();
  count = now - std::exchange(last, now) < 50ms ? count + 1 : 1;
  if (count >= kInARow) stop_spinning_for_a_while();
}

}  // namespace

int num_threads() {
  const int chosen = chosen_threads;
  return chosen > 0 ? chosen : default_threads();
}

// A launcher may have bound this process to a few CPUs, so the share is of all that the machine
// has.
void detail::share_cpus_among(int processes) {
  const int64_t cpus = std::min<int64_t>(std::thread::hardware_concurrency(), cpu_quota());
  cpu_share = static_cast<int>(std::max<int64_t>(cpus / processes, 1));
}

void set_num_threads(int count) {
  if (count < 0 || count > kMostThreads) {
    detail::fail("set_num_threads", "{} threads are outside 0 to {}", count, kMostThreads);
  }
  chosen_threads = count;
}

int detail::available_threads() {
  const int count = inside_parallel_for ? 1 : num_threads();
  // oneDNN takes its thread count from OpenMP's setting for the calling thread.
  if (omp_get_max_threads() != count) omp_set_num_threads(count);
  return count;
}

void detail::parallel_for(int64_t count, int64_t item_cost, RangeBody body) {
  const int threads = inside_parallel_for ? 1 : num_threads();
  if (threads == 1 || count <= 1 || count * item_cost < kParallelCost) {
    if (count > 0) body(0, count);
    return;
  }
  std::exception_ptr failure;
  Clock::rep longest = 0;
  const Clock::time_point start = Clock::now();
  const int callers_cpu = sched_getcpu();
#pragma omp parallel num_threads(threads) reduction(max : longest)
  {
    const int64_t team = omp_get_num_threads();
    if (omp_get_thread_num() > 0) move_away_from(callers_cpu, team);
    const Clock::time_point joined = Clock::now();
    const int64_t begin = count * omp_get_thread_num() / team;
    const int64_t end = count * (omp_get_thread_num() + 1) / team;
    inside_parallel_for = true;
    try {
      if (begin < end) body(begin, end);
    } catch (...) {
#pragma omp critical(stepgrad_failure)
      failure = std::current_exception();
    }
    inside_parallel_for = false;
    longest = (Clock::now() - joined).count();
  }
  watch_for_stalls(Clock::now() - start - Clock::duration(longest));
  if (failure) std::rethrow_exception(failure);
}

}  // namespace stepgrad
