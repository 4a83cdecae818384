#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>

namespace stepgrad::detail {

constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
constexpr int64_t round_up(int64_t a, int64_t multiple) { return ceil_div(a, multiple) * multiple; }

struct IndexRange {
  int64_t begin;
  int64_t end;
};

/// One of `parts` nearly equal ranges that cover [0, count).
constexpr IndexRange portion(int64_t count, int64_t part, int64_t parts) {
  return {count * part / parts, count * (part + 1) / parts};
}

/// A borrowed callable (begin, end), so that OpenMP stays in one source file.
class RangeBody {
 public:
  template <class F>
  RangeBody(const F& body)
      : body_(&body), call_([](const void* erased, int64_t begin, int64_t end) {
          (*static_cast<const F*>(erased))(begin, end);
        }) {}
  void operator()(int64_t begin, int64_t end) const { call_(body_, begin, end); }

 private:
  const void* body_;
  void (*call_)(const void*, int64_t, int64_t);
};

/// Covers [0, count) with disjoint ranges, on several threads if the work repays waking them.
/// `item_cost` is roughly the elements that one item touches. An exception reaches the caller.
void parallel_for(int64_t count, int64_t item_cost, RangeBody body);

/// Calls `body` while the other threads stand by, so that each `parallel_for` in it starts sooner.
/// Whatever else uses OpenMP, as oneDNN does, gets a single thread there.
void with_team(const std::function<void()>& body);

/// The threads that a kernel started here may ask for: 1 inside any other parallel region, and
/// after fork.
int available_threads();

/// The threads that `parallel_for` would take for items that cost so much together.
int threads_for(int64_t cost);

/// The available threads that OpenMP is sure to grant, for a kernel that divides its work
/// beforehand.
int assured_threads();

/// While one lives, OpenMP's setting for the calling thread is `assured_threads()`. oneDNN reads it
/// when it makes a primitive, and computes nonsense or hangs if fewer threads then arrive.
class AssuredTeam {
 public:
  AssuredTeam();
  AssuredTeam(const AssuredTeam&) = delete;
  AssuredTeam& operator=(const AssuredTeam&) = delete;
  ~AssuredTeam();

 private:
  int hosts_threads_;
};

/// Lowers the default thread count to a share of the machine.
void share_cpus_among(int processes);

/// A split of [0, count) that depends on the sizes alone. A reduction sums within each part and
/// then over the parts in order, so its rounding is the same on any number of threads.
struct Partition {
  Partition(int64_t items, int64_t item_cost)
      : count(items),
        parts(std::clamp<int64_t>(std::min(items, items * item_cost / 16384), 1, 64)),
        part_cost(items * item_cost / parts) {}

  /// Calls body(part, begin, end) for every part. Each thread takes its last part first: what the
  /// pass before has just written is still in the cache, and so is the start for the pass after.
  template <class F>
  void run(const F& body) const {
    parallel_for(parts, part_cost, [&](int64_t first, int64_t last) {
      for (int64_t part = last - 1; part >= first; --part) {
        const IndexRange items = portion(count, part, parts);
        body(part, items.begin, items.end);
      }
    });
  }

  int64_t count;
  int64_t parts;
  int64_t part_cost;
};

}  // namespace stepgrad::detail
