#include "autograd/fusion.hpp"

#include <latch>
#include <optional>
#include <thread>
#include <utility>

#include "support/checks.hpp"

namespace stepgrad::testing {
namespace {

constexpr int64_t kChannels = 19;

// The operands of a quantized convolution and all that may follow it, the same each time.
struct Block {
  Tensor leaf(const Tensor& values) { return leaves.emplace_back(values.set_requires_grad()); }

  Tensor product() const {
    const Grid input{{Encoding::Unsigned, 4}, {}, full({}, 0.25), full({}, 7)};
    const Grid weights{{Encoding::Signed, 4}, per_channel(0), weight_steps};
    return conv2d(fake_quantize(x, input), fake_quantize(weight, weights), bias, {.padding = 1});
  }
  Tensor norm(const Tensor& y, bool training = true) const {
    return batch_norm(y, running_mean, running_var, gamma, beta, {training});
  }
  Tensor quantized(const Tensor& y) const {
    return fake_quantize(y, {{Encoding::Unsigned, 4}, {}, step, zero_point});
  }

  Generator random{1};
  Tensors leaves;
  Tensor bias = leaf(random.normal({kChannels}));
  Tensor x = leaf(random.normal({2, 3, 4, 6}));
  Tensor weight = leaf(random.normal({kChannels, 3, 3, 3}));
  Tensor weight_steps = leaf(random.uniform({kChannels}, 0.1F, 0.3F));
  Tensor gamma = leaf(random.normal({kChannels}, 0, 3));
  Tensor beta = leaf(random.normal({kChannels}));
  Tensor residual = leaf(random.normal({2, kChannels, 4, 6}));
  Tensor other = leaf(random.normal({2, kChannels, 4, 6}, 0, 4));
  Tensor step = leaf(full({}, 0.3));
  Tensor zero_point = leaf(full({}, 2.2));
  Tensor running_mean = random.normal({kChannels});
  Tensor running_var = random.uniform({kChannels}, 10, 30);
};

using Model = std::function<Tensor(const Block&)>;

// The output, the two running statistics, then from this index each leaf's gradient.
constexpr size_t kGradients = 3;

Tensors outcome(const Model& model, const Block& block = {}) {
  const Tensor y = model(block);
  backward(y, Generator(2).normal(y.shape()));
  Tensors results = {y, block.running_mean, block.running_var};
  for (const Tensor& leaf : block.leaves) results.push_back(leaf.grad());
  return results;
}

void check_same(const Tensors& actual, const Tensors& expected) {
  for (size_t i = 0; i < actual.size(); ++i) {
    CAPTURE(i);
    REQUIRE(actual[i].defined() == expected[i].defined());
    if (!actual[i].defined()) continue;
    // A bias before batch statistics has a gradient of zero, so only an absolute bound is fair.
    CHECK(close(actual[i], expected[i], 1e-4, 1));
  }
}

void check_fusion(const Model& model) {
  const Tensors fused = outcome(model);
  const NoFusion off;
  const Tensors separate = outcome(model);
  for (size_t i = 0; i < kGradients; ++i) CHECK(identical(fused[i], separate[i]));
  check_same(fused, separate);
}

Tensor whole_chain(const Block& b) { return b.quantized(max_pool2d(relu(b.norm(b.product())), 2)); }

TEST_CASE("the stages of a chain are deferred into one, unless fusion is off") {
  const Block b;
  const Tensor y = max_pool2d(relu(b.norm(b.product())), 2);
  const auto fused = detail::Fused::open_for(y, detail::Stage::Quantize);
  REQUIRE(fused.get() != nullptr);
  CHECK(fused->norm.get() != nullptr);
  CHECK(fused->epilogue.low == 0);
  CHECK(fused->epilogue.pool);
  const NoFusion off;
  CHECK(detail::deferred_of(relu(b.product())).get() == nullptr);
}

TEST_CASE("fusion changes no result, whichever stages follow one another") {
  for (int variant = 0; variant < 2 * 3 * 3 * 3 * 2 * 2; ++variant) {
    CAPTURE(variant);
    check_fusion([&](const Block& b) {
      auto choose = [rest = variant](int ways) mutable {
        return std::exchange(rest, rest / ways) % ways;
      };
      Tensor y = choose(2) == 1 ? b.product() : b.other * 1;
      if (const int norm = choose(3)) y = b.norm(y, norm == 1);
      if (const int side = choose(3)) y = side == 1 ? y + b.residual : b.residual + y;
      if (const int clamp = choose(3)) y = clamp == 1 ? relu(y) : relu6(y);
      if (choose(2) == 1) y = max_pool2d(y, 2);
      return choose(2) == 1 ? b.quantized(y) : y;
    });
  }
}

TEST_CASE("a function joins a chain, and changes no result there") {
  using Function = Tensor (*)(const Tensor&);
  for (const Function f :
       {Function(swish), Function(hardswish), Function(sigmoid), Function(hardsigmoid)}) {
    const Block block;
    const auto fused =
        detail::Fused::open_for(f(block.norm(block.product())), detail::Stage::Quantize);
    CHECK((fused && fused->norm && fused->epilogue.function));
    check_fusion([&](const Block& b) { return b.quantized(f(b.norm(b.product()))); });
    check_fusion([&](const Block& b) { return f(relu6(b.product() + b.residual)); });
    check_fusion(
        [&](const Block& b) { return b.quantized(max_pool2d(f(b.norm(b.product())), 2)); });
    check_fusion([&](const Block& b) { return f(f(max_pool2d(b.norm(b.product()), 2))); });
  }
}

// A gate that has been expanded first is an ordinary product of two tensors.
TEST_CASE("a gate starts a chain, with the results of a plain multiplication") {
  for (int variant = 0; variant < 16; ++variant) {
    CAPTURE(variant);
    const auto model = [variant](bool expanded) {
      return [=](const Block& b) {
        Tensor x = b.norm(b.product());
        Tensor gate = mean(b.other, {2, 3}, {.keepdim = true});
        if (variant & 1) x = b.quantized(x), gate = b.quantized(gate);
        if (expanded) gate = expand(gate, x.shape());
        Tensor y = variant & 2 ? x * gate : gate * x;
        CHECK((detail::Fused::open_for(y, detail::Stage::Clamp) == nullptr) == expanded);
        if (variant & 4) y = max_pool2d(relu(y), 2);
        return variant & 8 ? b.quantized(y) : y;
      };
    };
    const Tensors gated = outcome(model(false));
    const Tensors plain = outcome(model(true));
    CHECK(identical(gated[0], plain[0]));
    check_same(gated, plain);
  }
}

TEST_CASE("a sum of codes has the results of a sum of their values") {
  const auto model = [](bool coded) {
    return [=](const Block& b) {
      const Tensors terms = {b.quantized(b.product()), b.quantized(b.other)};
      return b.quantized(relu(coded ? terms[0] + terms[1] : terms[0] * 1 + terms[1] * 1));
    };
  };
  CHECK(identical(outcome(model(true))[0], outcome(model(false))[0]));
  check_same(outcome(model(true)), outcome(model(false)));
}

TEST_CASE("fusion changes no result when stages come out of order") {
  check_fusion([](const Block& b) { return relu(max_pool2d(b.norm(b.product()), 2)); });
  check_fusion([](const Block& b) { return b.norm(relu(b.product())); });
  check_fusion([](const Block& b) { return b.norm(b.norm(b.product())); });
  check_fusion([](const Block& b) { return relu(relu6(b.product()) + b.residual); });
  check_fusion([](const Block& b) { return relu(b.quantized(b.quantized(b.product()))); });
  check_fusion([](const Block& b) { return relu(transpose(b.norm(b.product()), 1, 3)); });
  check_fusion([](const Block& b) {
    return relu(b.norm(b.product()) + reshape(b.beta, {-1, 1, 1}));
  });
  check_fusion([](const Block& b) {
    const Tensor rows = linear(b.other, ones({4, 6}) + arange(6), arange(4));
    return max_pool2d(relu(b.norm(rows)), 2);
  });
}

TEST_CASE("fusion keeps even the sign of a zero") {
  check_fusion([](const Block& b) { return max_pool2d(relu(round(b.product() * 0.2)), 2); });
}

TEST_CASE("fusion changes no result at forks") {
  check_fusion([](const Block& b) {
    const Tensor y = b.norm(b.product());
    const Tensors branches = {relu(y), b.quantized(y)};
    return branches[0] * branches[1] + y;
  });
  check_fusion([](const Block& b) {
    const Tensor y = b.norm(b.product());
    return relu(y + y);
  });
  check_fusion([](const Block& b) {
    const Tensor y = b.product();
    return relu(y + b.norm(y));
  });
  check_fusion([](const Block& b) { return relu(b.norm(b.product()) + b.norm(b.other, false)); });
  check_fusion([](const Block& b) {
    const Tensor y = b.norm(b.product());
    const Tensor cut = relu(detach(y) + b.residual);
    return cut * relu(y);
  });
}

TEST_CASE("reading an intermediate value changes no result") {
  for (int read = 0; read < 4; ++read) {
    CAPTURE(read);
    const Tensors observed = outcome([&](const Block& b) {
      auto look = [&, stage = 0](const Tensor& y) mutable {
        if (stage++ == read) y.read<float>();
        return y;
      };
      return b.quantized(look(max_pool2d(look(relu(look(b.norm(look(b.product()))))), 2)));
    });
    const Tensors unobserved = outcome(whole_chain);
    CHECK(identical(observed[0], unobserved[0]));
    check_same(observed, unobserved);
  }
}

TEST_CASE("freezing an operand takes away its gradient and no other") {
  const Model with_residual = [](const Block& b) {
    return b.quantized(relu(b.residual + b.norm(b.other)));
  };
  for (const Model& model : {Model(whole_chain), with_residual}) {
    for (size_t frozen = 0; frozen < Block().leaves.size(); ++frozen) {
      CAPTURE(frozen);
      Tensors expected = outcome(model);
      expected[kGradients + frozen] = {};
      const Block block;
      block.leaves[frozen].set_requires_grad(false);
      check_same(outcome(model, block), expected);
    }
  }
}

TEST_CASE("a chain that began unrecorded passes gradients only to what came later") {
  check_fusion([](const Block& b) {
    std::optional<NoGrad> unrecorded(std::in_place);
    const Tensor y = b.norm(b.product());
    unrecorded.reset();
    return b.quantized(relu(y + b.residual));
  });
}

TEST_CASE("a BatchNorm folded into an integer convolution equals one applied to its values") {
  for (const bool training : {false, true}) {
    const auto model = [&](bool folded) {
      return [=](const Block& b) {
        std::ranges::copy(std::vector{0.0F, 100.0F, -0.01F}, b.gamma.write<float>().begin());
        return b.norm(folded ? b.product() : b.product() * 1, training);
      };
    };
    Tensors folded = outcome(model(true));
    Tensors separate = outcome(model(false));
    // With batch statistics, the gradient of the bias is only rounding error.
    if (training) folded[kGradients] = separate[kGradients] = {};
    check_same(folded, separate);
  }
}

TEST_CASE("a deferred value captures its operands") {
  const auto model = [](const Block& b) {
    return Tensors{relu(b.norm(b.product(), false) + b.residual), b.product(), relu(b.other)};
  };
  const Block changed;
  const Tensors deferred = model(changed);
  for (const Tensor& leaf : changed.leaves) leaf.copy_from(ones(leaf.shape()));
  changed.running_var.copy_from(ones({kChannels}));
  const Tensors expected = model(Block());
  for (size_t i = 0; i < expected.size(); ++i) CHECK(identical(deferred[i], expected[i]));
}

TEST_CASE("a write to a deferred value is seen by the next stage") {
  const Block b;
  for (const Tensor& y : {b.product(), b.norm(b.product())}) {
    y.write<float>()[0] = 1234;
    CHECK(relu(y).read<float>()[0] == 1234);
  }
}

TEST_CASE("two threads may force and extend one deferred value") {
  const Block b;
  const Tensor expected = relu(b.norm(b.product(), false));
  for (int round = 0; round < 50; ++round) {
    const Tensor y = b.norm(b.product(), false);
    std::latch start(2);
    const auto use = [&](bool force) {
      start.arrive_and_wait();
      if (force) y.read<float>();
      CHECK(identical(relu(y), expected));
    };
    std::thread other(use, round % 2 == 0);
    use(true);
    other.join();
  }
}

}  // namespace
}  // namespace stepgrad::testing
