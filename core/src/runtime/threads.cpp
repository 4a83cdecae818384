// The library is a guest in its host's process: it takes the threads that OpenMP grants, and leaves
// every setting as it was.
#include <stepgrad/core/threads.hpp>

#include <omp.h>
#include <pthread.h>
#include <sys/single_threaded.h>

#include <atomic>
#include <exception>
#include <thread>

#include "core/fail.hpp"
#include "core/parallel.hpp"
#include "runtime/cpu_quota.hpp"
#include "runtime/environment.hpp"

namespace stepgrad {
namespace {

constexpr int kMostThreads = 1024;
// Below this many elements, waking the other threads costs more than they save.
constexpr int64_t kParallelCost = 32768;

std::atomic<int> chosen_threads = 0;
std::atomic<int> cpu_share = kMostThreads;
thread_local bool inside_parallel_for = false;

// The thread that calls fork arrives in the child without its OpenMP team, and GCC's runtime would
// wait for that team forever. Threads that the child starts get teams of their own.
thread_local bool team_lost = false;
thread_local bool forks_among_threads = false;
[[maybe_unused]] const int kForkHandlers =
    pthread_atfork([] { forks_among_threads = __libc_single_threaded == 0; }, nullptr,
                   [] { team_lost = team_lost || forks_among_threads; });

int within_quota(int64_t cpus) {
  return static_cast<int>(std::min(cpus, detail::cpu_quota().value_or(cpus)));
}

int default_threads() {
  static const int asked = detail::count_in_environment("OMP_NUM_THREADS").value_or(0);
  static const int cpus = within_quota(omp_get_num_procs());
  return asked > 0 ? std::min(asked, kMostThreads) : std::min<int>(cpus, cpu_share);
}

}  // namespace

int num_threads() {
  const int chosen = chosen_threads;
  return std::min(chosen > 0 ? chosen : default_threads(), omp_get_thread_limit());
}

// A launcher may have bound this process to a few CPUs, so the share is of all that the machine
// has.
void detail::share_cpus_among(int processes) {
  cpu_share = std::max(within_quota(std::thread::hardware_concurrency()) / processes, 1);
}

void set_num_threads(int count) {
  if (count < 0 || count > kMostThreads) {
    detail::fail("set_num_threads", "{} threads are outside 0 to {}", count, kMostThreads);
  }
  chosen_threads = count;
}

int detail::available_threads() {
  const bool alone = inside_parallel_for || team_lost || omp_in_parallel() != 0 ||
                     omp_get_max_active_levels() == 0;
  return alone ? 1 : num_threads();
}

int detail::threads_for(int64_t cost) { return cost < kParallelCost ? 1 : available_threads(); }

int detail::assured_threads() { return omp_get_dynamic() != 0 ? 1 : available_threads(); }

detail::AssuredTeam::AssuredTeam() : hosts_threads_(omp_get_max_threads()) {
  omp_set_num_threads(assured_threads());
}

detail::AssuredTeam::~AssuredTeam() { omp_set_num_threads(hosts_threads_); }

void detail::parallel_for(int64_t count, int64_t item_cost, RangeBody body) {
  const int threads = count <= 1 ? 1 : threads_for(count * item_cost);
  if (threads == 1) {
    if (count > 0) body(0, count);
    return;
  }
  std::exception_ptr failure;
#pragma omp parallel num_threads(threads)
  {
    const int64_t team = omp_get_num_threads();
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
  }
  if (failure) std::rethrow_exception(failure);
}

}  // namespace stepgrad
