#include <dlfcn.h>

#include <latch>
#include <thread>

#include "core/parallel.hpp"
#include "support/checks.hpp"
#include "support/kernel_paths.hpp"

namespace stepgrad::testing {
namespace {

using detail::parallel_for;

constexpr int64_t kCostly = 1 << 20;

// Debian's oneDNN is built for GCC's runtime, and Clang links its own, which answers to both. With
// two runtimes at work, oneDNN would not follow the thread count.
TEST_CASE("one OpenMP runtime serves stepgrad and oneDNN") {
  const auto library_of = [](const void* symbol) {
    Dl_info info{};
    REQUIRE(dladdr(symbol, &info) != 0);
    return std::string(info.dli_fname);
  };
  const std::string ours = library_of(dlsym(RTLD_DEFAULT, "omp_set_num_threads"));
  CHECK(library_of(dlvsym(RTLD_DEFAULT, "GOMP_parallel", "GOMP_4.0")) == ours);
  CHECK(library_of(dlvsym(RTLD_DEFAULT, "omp_get_max_threads", "OMP_1.0")) == ours);
}

TEST_CASE("the thread count can be set and restored") {
  const int usual = num_threads();
  CHECK(usual >= 1);
  set_num_threads(usual + 1);
  CHECK(fails([] { set_num_threads(-1); }, {"-1 threads"}));
  CHECK(num_threads() == usual + 1);
  set_num_threads(0);
  CHECK(num_threads() == usual);
}

TEST_CASE("parallel_for visits each item once") {
  on_each_thread_count([] {
    for (const int count : {0, 1, 2, 1001}) {
      std::vector<int> visits(count);
      parallel_for(count, kCostly, [&](int64_t begin, int64_t end) {
        for (int64_t i = begin; i < end; ++i) ++visits[i];
      });
      CHECK(visits == std::vector(count, 1));
    }
  });
}

TEST_CASE("parallel_for shares out only costly work, and does not nest") {
  on_each_thread_count([] {
    for (const int64_t cost : {int64_t{1}, kCostly}) {
      std::vector<std::thread::id> workers(2);
      std::vector<int> available(2);
      parallel_for(2, cost, [&](int64_t begin, int64_t end) {
        for (int64_t i = begin; i < end; ++i) {
          workers[i] = std::this_thread::get_id();
          available[i] = detail::available_threads();
        }
      });
      CHECK((workers[0] != workers[1]) == (cost == kCostly && num_threads() == 2));
      if (cost == kCostly) CHECK(available == std::vector{1, 1});
    }
  });
}

TEST_CASE("a team visits each item once in each of many jobs") {
  // LLVM's runtime leaks when its team grows beyond twice the CPUs.
  for (const int threads : {1, 2, 4}) {
    set_num_threads(threads);
    std::vector<int> visits(23);
    detail::with_team([&] {
      CHECK(detail::available_threads() == threads);
      CHECK(detail::assured_threads() == 1);
      for (int job = 0; job < 3000; ++job) {
        parallel_for(23, kCostly, [&](int64_t begin, int64_t end) {
          for (int64_t i = begin; i < end; ++i) ++visits[i];
        });
      }
    });
    CHECK(visits == std::vector(23, 3000));
  }
  set_num_threads(0);
}

TEST_CASE("a team's members take their shares, and their errors end the team") {
  set_num_threads(2);
  std::latch both(2);
  const auto second_fails = [&](int64_t begin, int64_t /*end*/) {
    both.arrive_and_wait();
    if (begin == 1) throw Error("second share");
  };
  CHECK(fails([&] { detail::with_team([&] { parallel_for(2, kCostly, second_fails); }); },
              {"second share"}));
  CHECK(detail::assured_threads() == 2);
  set_num_threads(0);
}

TEST_CASE("an error on any thread reaches the caller of parallel_for") {
  on_each_thread_count([] {
    const auto last_fails = [](int64_t /*begin*/, int64_t end) {
      if (end == 10) throw Error("the last range");
    };
    CHECK(fails([&] { parallel_for(10, kCostly, last_fails); }, {"the last range"}));
    CHECK(detail::available_threads() == num_threads());
  });
}

}  // namespace
}  // namespace stepgrad::testing
