#include <map>

#include "fit/knapsack.hpp"
#include "quant/fit/fit_cases.hpp"

using namespace stepgrad;
using namespace stepgrad::testing;
using namespace stepgrad::quant;

namespace {

// Two layers of 256 weights, of which one counts 8 times as much: that is worth 3 bits.
struct TwoPaths : nn::Layer {
  Tensor forward(const Tensor& x) override { return faint(x) + 8 * strong(x); }
  nn::Child faint = child("faint", nn::Linear(16, 16));
  nn::Child strong = child("strong", nn::Linear(16, 16));
};

using Bits = nn::Named<int>;

}  // namespace

TEST_CASE("choose_weight_bits: the bytes go where they lower the error most") {
  manual_seed(0);
  TwoPaths net;
  prepare(net, presets::lsq_plus(8, 8));
  const Snapshot before(net);
  const auto choose = [&, x = randn({512, 16})](const ChooseWeightBitsOptions& budget,
                                                int64_t batch = 32) {
    return choose_weight_bits(net, feeding(net, x, batch), budget);
  };
  const int64_t per_bit = 256 / 8;
  CHECK(choose({9 * per_bit}) == Bits{{"faint", 3}, {"strong", 6}});
  CHECK(choose({10 * per_bit - 1}, 512) == Bits{{"faint", 3}, {"strong", 6}});
  CHECK(choose({4 * per_bit}) == Bits{{"faint", 2}, {"strong", 2}});
  CHECK(choose({INT64_MAX}) == Bits{{"faint", 8}, {"strong", 8}});
  CHECK(choose({11 * per_bit, {"faint"}}) == Bits{{"faint", 8}, {"strong", 3}});
  CHECK(fails([&] { choose({4 * per_bit - 1}); }, {"at least 128 bytes"}));
  CHECK(fails([&] { choose({4 * per_bit, {"faint"}}); }, {"at least 320 bytes"}));
  CHECK(fails([&] { choose({1000, {"absent"}}); }, {"no layer \"absent\""}));
  CHECK(before.unchanged());

  prepare(net, presets::lsq_plus(5, 8));
  CHECK(choose({9 * per_bit}) == Bits{{"faint", 4}, {"strong", 5}});
}

TEST_CASE("choose_weight_bits: tied weights get one width, and count as the kernels count them") {
  manual_seed(0);
  const Tensor weight = randn({8, 8});
  nn::Sequential net{nn::Linear(weight), nn::Linear(weight)};
  const Tensor x = randn({64, 8});
  prepare(net, presets::lsq_plus(8, 8));
  CHECK(choose_weight_bits(net, feeding(net, x), {50}) == Bits{{"0", 3}, {"1", 3}});
  prepare(net, presets::lsq_plus(3, 8));
  calibrate_on(net, x);
  convert(net);
  int64_t bytes = 0;
  for (const KernelInfo& kernel : freeze(net, x).kernels()) bytes += kernel.bytes;
  CHECK(bytes == 48);
}

TEST_CASE("the knapsack's choice is within 1% of the best of all choices") {
  Generator random(0);
  for (int trial = 0; trial < 20; ++trial) {
    std::vector<std::vector<Option>> lists(5);
    int64_t least = 0;
    for (std::vector<Option>& list : lists) {
      const std::vector<float> draws = random.uniform({5}).to_vector();
      const auto size = static_cast<int64_t>(1 + 50 * draws[4]);
      for (int i = 0; i < 4; ++i) list.push_back({size * (i + 2), std::ldexp(draws[i], -2 * i)});
      least += list[0].bytes;
    }
    const int64_t budget = least + least * trial / 15;
    const auto total_of = [&](const std::vector<size_t>& picks) {
      Option total;
      for (size_t i = 0; i < lists.size(); ++i)
        total = {total.bytes + lists[i][picks[i]].bytes, total.error + lists[i][picks[i]].error};
      return total;
    };
    double best = INFINITY;
    for (size_t all = 0; all < 1024; ++all) {
      const Option total = total_of({all % 4, all / 4 % 4, all / 16 % 4, all / 64 % 4, all / 256});
      if (total.bytes <= budget) best = std::min(best, total.error);
    }
    const Option found = total_of(best_within(lists, budget));
    CHECK(found.bytes <= budget);
    CHECK(found.error <= 1.01 * best);
  }
}
