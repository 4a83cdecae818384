#include "core/pool.hpp"
#include "support/checks.hpp"

namespace stepgrad::testing {
namespace {

using detail::pool_statistics;

TEST_CASE("a chain of a million ops neither overflows the stack nor leaks") {
  constexpr int kRounds = 250000;
  const Tensor one = ones({});
  const size_t live = pool_statistics().live_bytes;
  for (const bool with_backward : {false, true}) {
    {
      const Tensor x = ones({}).set_requires_grad();
      Tensor y = x;
      for (int i = 0; i < kRounds; ++i) y = relu((y + y) * 0.5 + one);
      CHECK(y.item() == kRounds + 1);
      if (with_backward) {
        backward(y);
        CHECK(x.grad().item() == 1);
      }
    }
    CHECK(pool_statistics().live_bytes == live);
  }
}

TEST_CASE("deferred values that nothing reads do not pile up") {
  Tensor y = ones({8});
  const size_t live = pool_statistics().live_bytes;
  for (int i = 0; i < 1000; ++i) y = relu(y);
  CHECK(pool_statistics().live_bytes <= live + 256);
}

TEST_CASE("an op that saves its own output is freed without a backward") {
  const Tensor x = ones({8}).set_requires_grad();
  const size_t live = pool_statistics().live_bytes;
  softmax(x);
  CHECK(pool_statistics().live_bytes == live);
}

TEST_CASE("backward frees what was saved while the loss still lives") {
  const Tensor x = ones({10000}).set_requires_grad();
  const size_t live = pool_statistics().live_bytes;
  const Tensor loss = sum(exp(relu(exp(x))));
  backward(loss);
  x.set_grad({});
  CHECK(pool_statistics().live_bytes <= live + 64);
}

TEST_CASE("a steady training step takes no memory from the system") {
  Generator random(1);
  const auto leaf = [&](const Shape& shape) {
    return random.uniform(shape, 0.1F, 0.2F).set_requires_grad();
  };
  const Tensor kernel = leaf({16, 3, 3, 3});
  const Tensor gamma = leaf({16});
  const Tensor head = leaf({10, 16 * 8 * 8});
  const Grid grid{{Encoding::Signed, 4}, {}, leaf({})};
  optim::AdamW optimizer({kernel, gamma, head, grid.scales}, {.lr = 1e-3});
  const auto step = [&] {
    const auto quantized = [&](const Tensor& x) { return fake_quantize(x, grid); };
    const Tensor x = quantized(random.normal({10, 3, 16, 16}));
    const Tensor sums = conv2d(x, quantized(kernel), {}, {.padding = 1});
    const Tensor y = max_pool2d(relu(batch_norm(sums, {}, {}, gamma, {}, {true})), 2);
    optimizer.zero_grad();
    backward(
        cross_entropy(linear(quantized(flatten(y, 1)), quantized(head)), arange(10, DType::Int64)));
    optimizer.step();
  };
  for (int i = 0; i < 2; ++i) step();
  const auto warm = pool_statistics();
  for (int i = 0; i < 5; ++i) step();
  CHECK(pool_statistics().system_allocations == warm.system_allocations);
  CHECK(pool_statistics().live_bytes == warm.live_bytes);
}

}  // namespace
}  // namespace stepgrad::testing
