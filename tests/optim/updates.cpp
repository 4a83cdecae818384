// What optimizers do beyond PyTorch's arithmetic, which tests/pytorch covers.
#include <cmath>

#include "support/checks.hpp"

namespace stepgrad::testing {
namespace {

Tensor leaf(float value) { return full({1}, value).set_requires_grad(); }

double after_step(optim::Optimizer& optimizer, const Tensor& parameter, float grad) {
  parameter.set_grad(full({1}, grad));
  optimizer.step();
  return parameter.item();
}

doctest::Approx about(double value) { return doctest::Approx(value).scale(0); }

TEST_CASE("a multiplicative step stays positive and can grow again") {
  const Tensor step = leaf(0.01F);
  set_update_rule(step, {.multiplicative = true, .gain = 10, .lowest = 1e-8F});
  optim::SGD sgd({step}, {.lr = 0.1});
  CHECK(after_step(sgd, step, 1) == about(0.01 / std::exp(1)));
  CHECK(after_step(sgd, step, -1) == about(0.01));
  CHECK(after_step(sgd, step, 1e6) == 1e-8F);
  CHECK(after_step(sgd, step, -1) == about(1e-8 * std::exp(1)));
}

TEST_CASE("a multiplicative step does not overflow, and can shrink again") {
  const Tensor step = leaf(0.01F);
  set_update_rule(step, {.multiplicative = true, .gain = 10});
  optim::SGD sgd({step}, {.lr = 0.1});
  const double huge = after_step(sgd, step, -1e6);
  CHECK(std::isfinite(huge));
  CHECK(after_step(sgd, step, 1) < huge);
  CHECK(after_step(sgd, step, 1e6) > 0);
}

TEST_CASE("an additive rule moves in its present unit, within its range") {
  const Tensor offset = leaf(1);
  const Tensor unit = full({1}, 0.5);
  set_update_rule(offset, {.gain = 4, .lowest = 0, .highest = 2, .unit = unit});
  optim::AdamW adamw({offset}, {.lr = 0.1, .beta1 = 0, .beta2 = 0});
  CHECK(after_step(adamw, offset, 7) == about(0.8));
  unit.write<float>()[0] = 10;
  CHECK(after_step(adamw, offset, 7) == 0);
  CHECK(after_step(adamw, offset, -7) == 2);
}

template <class Kind, class Options>
void check_rule_replaces_decay(Options options) {
  const Tensor plain = leaf(0);
  const Tensor ruled = leaf(2);
  set_update_rule(ruled, {.multiplicative = true, .gain = 3});
  options.weight_decay = 0;
  Kind undecayed({plain}, options);
  options.weight_decay = 0.5;
  Kind decayed({ruled}, options);
  for (const float grad : {0.0F, 1.0F, -0.5F, 2.0F}) {
    const double moved = after_step(undecayed, plain, grad);
    CHECK(after_step(decayed, ruled, grad) == about(2 * std::exp(3 * moved)));
  }
}

TEST_CASE("every optimizer gives a rule its usual update, without weight decay") {
  check_rule_replaces_decay<optim::SGD>(optim::SGDOptions{.lr = 0.1, .momentum = 0.9});
  check_rule_replaces_decay<optim::Adam>(optim::AdamOptions{.lr = 0.1});
  check_rule_replaces_decay<optim::AdamW>(optim::AdamWOptions{.lr = 0.1});
}

TEST_CASE("gradients accumulate until zero_grad, and frozen parameters stay") {
  const Tensor x = leaf(1);
  optim::SGD sgd({x}, {.lr = 0.125});
  backward(x * 2);
  backward(x * 4);
  sgd.step();
  CHECK(x.item() == 0.25);
  sgd.zero_grad();
  CHECK_FALSE(x.grad().defined());
  x.set_requires_grad(false);
  CHECK(after_step(sgd, x, 1) == 0.25);
}

TEST_CASE("clipping counts a parameter once") {
  const Tensor x = leaf(0);
  x.set_grad(full({1}, 3));
  CHECK(optim::clip_grad_norm({x, x, leaf(0)}, 1) == 3);
  CHECK(x.grad().item() == about(1));
}

TEST_CASE("schedules stay at their last rate, and take in a group that is added later") {
  optim::SGD sgd({leaf(0)}, {.lr = 1});
  optim::Schedule cosine = optim::cosine(sgd, {.total_steps = 2, .min_lr = 0.25});
  sgd.add_group({leaf(0)}, {.lr = 0.75});
  cosine.step();
  CHECK(sgd.lr(1) == about(0.5));
  for (int i = 0; i < 2; ++i) cosine.step();
  CHECK(sgd.lr() == about(0.25));
  optim::Schedule cycle = optim::one_cycle(sgd, {.max_lr = 25, .total_steps = 5});
  for (int i = 0; i < 7; ++i) cycle.step();
  CHECK(sgd.lr() == about(1e-4));
}

TEST_CASE("wrong settings are refused") {
  using namespace optim;
  const Tensor x = leaf(0);
  CHECK(fails([] { return SGD(Tensors{}); }, {"empty"}));
  CHECK(fails([&] { return SGD({x, x}); }, {"twice"}));
  CHECK(fails([&] { return SGD({x * 2}); }, {"result of an op"}));
  CHECK(fails([] { return SGD({zeros({1}, DType::Int8)}); }, {"int8"}));
  CHECK(fails([&] { return SGD({x}, {.lr = -1}); }, {"learning rate is -1"}));
  CHECK(fails([&] { return SGD({x}, {.nesterov = true}); }, {"momentum"}));
  CHECK(fails([&] { return Adam({x}, {.beta2 = 1}); }, {"beta2 is 1"}));
  CHECK(fails([&] { clip_grad_norm({x}, -1); }, {"-1"}));
  SGD sgd({x});
  CHECK(fails([&] { sgd.add_group({leaf(0), x}, {}); }, {"twice"}));
  CHECK(fails([&] { sgd.lr(1); }, {"no group 1 among 1"}));
  CHECK(fails([&] { step_decay(sgd, {0}); }, {"step_size is 0"}));
  CHECK(fails([&] { warmup(sgd, {}); }, {"steps is 0"}));
  CHECK(fails([&] { cosine(sgd, {.total_steps = 3, .warmup = {3}}); }, {"total_steps"}));
  CHECK(fails([&] { one_cycle(sgd, {}); }, {"total_steps is 0"}));
}

}  // namespace
}  // namespace stepgrad::testing
