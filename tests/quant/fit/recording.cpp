#include "fit/replay.hpp"
#include "fit/weight_uses.hpp"
#include "quant/fit/fit_cases.hpp"

using namespace stepgrad;
using namespace stepgrad::testing;
using namespace stepgrad::quant;

TEST_CASE("a recording keeps as many batches as its limit allows, from all over the run") {
  constexpr int64_t kBatchBytes = 100'000;
  nn::Sequential net{nn::ReLU()};
  const auto numbers_kept = [&](int batches, int64_t bytes) {
    const auto run = [&] {
      for (int number = 0; number < batches; ++number) net(full({kBatchBytes / 4}, number));
    };
    std::vector<double> numbers;
    for (const Recording& recording : record("test", net, run, {.bytes = bytes}))
      numbers.push_back(max(recording.values[0].given).item());
    return numbers;
  };
  CHECK(numbers_kept(3, 1) == std::vector{0.0});
  CHECK(numbers_kept(3, 4 * kBatchBytes) == std::vector{0.0, 1.0, 2.0});
  const std::vector<double> numbers = numbers_kept(500, 21 * kBatchBytes);
  REQUIRE(numbers.size() == 20);
  for (size_t i = 1; i < numbers.size(); ++i) {
    CHECK(numbers[i] > numbers[i - 1]);
    CHECK(numbers[i] - numbers[i - 1] < 60);
  }
  CHECK(numbers.back() > 440);
}

TEST_CASE("a recording's limit counts the outputs, which a pass may hold for every batch") {
  nn::Sequential net(nn::Linear(2, 1000));
  prepare(net, with_weight_bits(4));
  const RecordingLimit limit{.bytes = 500'000, .is_pause = quantizes_a_weight};
  // Each batch gives 128,000 bytes.
  CHECK(record("test", net, feeding(net, randn({320, 2})), limit).size() == 3);
}

TEST_CASE("a replay gives the float model's bits, through a user's op too") {
  struct Net : nn::Layer {
    Tensor forward(const Tensor& x) override { return last(detach(doubled(first(x))) + x); }
    nn::Child first = child("first", nn::Linear(4, 4));
    nn::Child last = child("last", nn::Linear(4, 2));
    Function doubled{
        "doubled", [](const Tensors& x) { return x[0] * 2; },
        [](const Tensors&, const Tensor&, const Tensor& grad) { return Tensors{grad * 2}; }};
  } net;
  const Tensor x = randn({5, 4});
  const Tensor wanted = outputs_of(net, x);
  prepare(net, presets::lsq_plus(2, 2));
  const std::vector<Recording> recordings = record("test", net, [&] { net(x); }, {});
  const Variant unchanged;
  Replay replay(recordings.at(0), unchanged);
  CHECK(identical(replay.result_of(recordings[0].size() - 1), wanted));
}
