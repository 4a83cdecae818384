// The library is a guest in its host's process: it takes the threads that OpenMP grants, and leaves
// every setting as it was.
#include <stepgrad/core/threads.hpp>

#include <omp.h>
#include <pthread.h>
#include <sys/single_threaded.h>

#include <algorithm>
#include <atomic>
#include <exception>
#include <mutex>
#include <thread>

#include "core/fail.hpp"
#include "core/parallel.hpp"
#include "runtime/cpu_quota.hpp"
#include "runtime/environment.hpp"
#include "runtime/team.hpp"

namespace stepgrad {
namespace {

constexpr int kMostThreads = 1024;
// Below this many elements, waking the other threads costs more than they save.
constexpr int64_t kParallelCost = 32768;
// The same for a team that stands by.
constexpr int64_t kTeamCost = 8192;

std::atomic<int> chosen_threads = 0;
std::atomic<int> cpu_share = kMostThreads;
thread_local bool inside_parallel_for = false;
thread_local detail::Team* own_team = nullptr;  // Set for its leader.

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
  if (inside_parallel_for || team_lost) return 1;
  if (own_team != nullptr) return own_team->size();
  return omp_in_parallel() != 0 || omp_get_max_active_levels() == 0 ? 1 : num_threads();
}

int detail::threads_for(int64_t cost) {
  return cost < (own_team != nullptr ? kTeamCost : kParallelCost) ? 1 : available_threads();
}

int detail::assured_threads() {
  return own_team != nullptr || omp_get_dynamic() != 0 ? 1 : available_threads();
}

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
  std::mutex failing;
  const auto do_share = [&](int64_t member, int64_t team) {
    const auto [begin, end] = portion(count, member, team);
    inside_parallel_for = true;
    try {
      if (begin < end) body(begin, end);
    } catch (...) {
      const std::lock_guard lock(failing);
      failure = std::current_exception();
    }
    inside_parallel_for = false;
  };
  if (own_team != nullptr) {
    own_team->run([&](int member) { do_share(member, threads); });
  } else {
#pragma omp parallel num_threads(threads)
    do_share(omp_get_thread_num(), omp_get_num_threads());
  }
  if (failure) std::rethrow_exception(failure);
}

// If OpenMP grants fewer threads, the leader does the shares of the absent.
void detail::with_team(const std::function<void()>& body) {
  if (own_team != nullptr || available_threads() == 1) return body();
  Team team(available_threads());
  std::exception_ptr failure;
#pragma omp parallel num_threads(team.size())
  if (omp_get_thread_num() > 0) {
    team.stand_by(omp_get_thread_num());
  } else {
    own_team = &team;
    try {
      body();
    } catch (...) {
      failure = std::current_exception();
    }
    own_team = nullptr;
    team.dismiss();
  }
  if (failure) std::rethrow_exception(failure);
}

}  // namespace stepgrad
