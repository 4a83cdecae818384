#include <algorithm>
#include <cmath>
#include <map>
#include <thread>

#include "support/checks.hpp"
#include "support/kernel_paths.hpp"

namespace stepgrad::testing {
namespace {

TEST_CASE("a stream depends on its seed and number, and not on threads or how it is cut") {
  const Tensor expected = Generator(1).normal({20001});
  on_each_thread_count([&] {
    Generator random(1);
    const Tensor head = random.normal({3});
    CHECK(identical(concat({head, random.normal({19998})}), expected));
  });
  CHECK_FALSE(identical(Generator(2).normal({20001}), expected));
  CHECK_FALSE(identical(Generator(1, 1).normal({20001}), expected));
}

TEST_CASE("uniform and normal values have their distributions") {
  const Tensor uniform = Generator(1).uniform({100000}, -1, 3);
  CHECK(close(mean(uniform), full({}, 1), 0.02));
  CHECK(close(stddev(uniform), full({}, 4 / std::sqrt(12)), 0.01));
  const Tensor normal = Generator(1).normal({100000}, 2, 3);
  CHECK(close(mean(normal), full({}, 2), 0.02));
  CHECK(close(stddev(normal), full({}, 3), 0.01));
  CHECK(close(mean(cast(abs(normal - 2) < 3, DType::Float32)), full({}, 0.6827), 0.01));
}

TEST_CASE("rounding never brings a uniform value to its upper bound") {
  const Tensor coarse = Generator(1).uniform({1000}, 1e6F, 1e6F + 1);
  CHECK(min(coarse).item() == 1e6F);
  CHECK(max(coarse).item() < 1e6F + 1);
}

TEST_CASE("every permutation is as likely as another") {
  Generator random(1);
  std::map<std::vector<int64_t>, int> counts;
  for (int i = 0; i < 6000; ++i) ++counts[random.permutation(3)];
  CHECK(counts.size() == 6);
  for (const auto& entry : counts) {
    CHECK(std::ranges::is_permutation(entry.first, std::vector{0, 1, 2}));
    CHECK(std::abs(entry.second - 1000) < 100);
  }
  CHECK(random.permutation(0).empty());
  CHECK(fails([&] { random.below(0); }, {"bound 0"}));
}

TEST_CASE("a generator goes on from its saved state") {
  Generator random(5);
  random.normal({7});
  Generator restored;
  restored.load_state_dict(random.state_dict());
  CHECK(fails([&] { restored.load_state_dict({}); }, {"missing: state"}));
  CHECK(identical(restored.uniform({9}), random.uniform({9})));
}

TEST_CASE("each thread has a default generator of its own") {
  manual_seed(3);
  std::thread([] { manual_seed(4); }).join();
  CHECK(identical(randn({5}), Generator(3).normal({5})));
}

}  // namespace
}  // namespace stepgrad::testing
