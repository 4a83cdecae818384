// The library inside a program that has threads, OpenMP settings and children of its own.
#include <omp.h>
#include <sched.h>
#include <sys/wait.h>
#include <unistd.h>

#include <set>
#include <thread>

#include "support/checks.hpp"

using namespace stepgrad;
using namespace stepgrad::testing;

namespace {

// Results and gradients of products that take each of the float kernels, and the integer ones.
Tensors products() {
  struct Layer {
    int64_t in;
    int64_t out;
    int64_t kernel;
    int64_t stride;
    int64_t groups;
  };
  Generator random(1);
  Tensors results;
  const auto run = [&](const Shape& input, const Shape& weight, const auto& product) {
    const Tensor x = random.normal(input).set_requires_grad();
    const Tensor w = random.normal(weight).set_requires_grad();
    const Tensor y = product(x, w);
    backward(y, random.normal(y.shape()));
    const Grid grid{.scales = full({}, 0.05)};
    results.insert(results.end(), {y, x.grad(), w.grad(),
                                   clone(product(fake_quantize(x, grid), fake_quantize(w, grid)))});
  };
  for (const Layer& c : {Layer{32, 64, 1, 1, 1}, Layer{32, 64, 1, 2, 1}, Layer{16, 32, 3, 1, 1},
                         Layer{24, 40, 3, 2, 1}, Layer{3, 16, 5, 1, 1}, Layer{32, 32, 5, 1, 32},
                         Layer{12, 12, 3, 1, 2}}) {
    run({16, c.in, 14, 14}, {c.out, c.in / c.groups, c.kernel, c.kernel},
        [&](const Tensor& x, const Tensor& w) {
          return conv2d(x, w, {}, {c.stride, c.kernel / 2, 1, c.groups});
        });
  }
  run({128, 500}, {200, 500}, [](const Tensor& x, const Tensor& w) { return linear(x, w); });
  return results;
}

// What one thread computes. The library may then ask for two.
struct OnOneThread {
  OnOneThread() {
    set_num_threads(1);
    expected = products();
    set_num_threads(2);
  }
  OnOneThread(const OnOneThread&) = delete;
  OnOneThread& operator=(const OnOneThread&) = delete;
  ~OnOneThread() { set_num_threads(0); }

  Verdict equals(const Tensors& actual) const {
    for (size_t i = 0; i < expected.size(); ++i) {
      if (const Verdict same = identical(actual.at(i), expected[i]); !same)
        return {"result " + std::to_string(i) + ": " + same.fault};
    }
    return {};
  }

  Tensors expected;
};

// Whether `work` returns true in a child process, and within a minute.
bool succeeds_after_fork(const std::function<bool()>& work) {
  const pid_t child = fork();
  REQUIRE(child >= 0);
  if (child == 0) {
    alarm(60);
    _exit(work() ? 0 : 1);
  }
  int status = 0;
  waitpid(child, &status, 0);
  return WIFEXITED(status) && WEXITSTATUS(status) == 0;
}

std::set<pid_t> threads_of_process() {
  std::set<pid_t> ids;
  for (const auto& task : std::filesystem::directory_iterator("/proc/self/task"))
    ids.insert(std::stoi(task.path().filename()));
  return ids;
}

}  // namespace

// CMakeLists.txt runs this under the settings that it needs.
TEST_CASE_FIXTURE(OnOneThread, "with no second thread assured, results are those of one" *
                                   doctest::test_suite("fewer_threads") * doctest::skip()) {
  CHECK(equals(products()));
}

TEST_CASE_FIXTURE(OnOneThread, "inside the caller's parallel region, results are those of one") {
  products();
  const int levels = omp_get_max_active_levels();
  for (const int nesting : {1, 2}) {
    omp_set_max_active_levels(nesting);
    Tensors first;
    Tensors second;
#pragma omp parallel num_threads(2)
    (omp_get_thread_num() == 0 ? first : second) = products();
    CHECK(equals(first));
    CHECK(equals(second));
    // The other thread never comes to a barrier of ours.
#pragma omp parallel num_threads(2)
#pragma omp single
    first = products();
    CHECK(equals(first));
  }
  omp_set_max_active_levels(levels);
}

TEST_CASE_FIXTURE(OnOneThread, "a child of fork runs a model and trains") {
  nn::Sequential net(nn::Conv2d(3, 32, 3), nn::ReLU(), nn::Conv2d(32, 32, 3));
  const Tensor x = randn({16, 3, 24, 24});
  quant::prepare(net, quant::presets::lsq_plus(8, 8));
  net(x);
  quant::convert(net);
  const Scratch folder;
  quant::freeze(net, x).save(folder / "model");
  const quant::Model model = quant::Model::load(folder / "model");
  const Tensor logits = net(x);
  products();
  CHECK(succeeds_after_fork([&] { return identical(model(x), logits) && equals(products()); }));
  CHECK(identical(model(x), logits));
}

TEST_CASE_FIXTURE(OnOneThread, "the host's OpenMP settings stay as they were") {
  const int threads = omp_get_max_threads();
  omp_set_num_threads(7);
  products();
  CHECK(omp_get_max_threads() == 7);
  omp_set_dynamic(1);
  CHECK(equals(products()));
  CHECK(omp_get_dynamic() != 0);
  CHECK(omp_get_max_threads() == 7);
  omp_set_dynamic(0);
  omp_set_num_threads(threads);
}

TEST_CASE_FIXTURE(OnOneThread, "on a busy CPU no thread starts beyond the limit or is moved") {
  const std::set<pid_t> before = threads_of_process();
  // A team inherits the affinity of the thread that starts it, so on one CPU it stalls for sure.
  std::thread([&] {
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    REQUIRE(sched_setaffinity(0, sizeof one, &one) == 0);
    const Tensor x = ones({1 << 18});
    std::set<pid_t> started;
    for (int call = 0; call < 30; ++call) {
      exp(x);
      for (const pid_t id : threads_of_process()) {
        if (!before.contains(id)) started.insert(id);
      }
    }
    CHECK(started.size() <= 2);
  }).join();

  cpu_set_t own;
  REQUIRE(sched_getaffinity(0, sizeof own, &own) == 0);
  products();
  for (const pid_t id : before) {
    cpu_set_t other;
    if (sched_getaffinity(id, sizeof other, &other) == 0) CHECK(CPU_EQUAL(&own, &other));
  }
}
