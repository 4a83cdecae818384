#include <thread>

#include "support/checks.hpp"

namespace stepgrad::testing {
namespace {

Tensor leaf(const std::vector<float>& values) { return tensor(values).set_requires_grad(); }

TEST_CASE("gradients accumulate over calls until they are cleared") {
  const Tensor x = leaf({1, 2});
  CHECK_FALSE(x.grad().defined());
  backward(sum(x * x));
  const Tensor first = x.grad();
  backward(sum(x * 10));
  CHECK(identical(x.grad(), tensor({12, 14})));
  CHECK(identical(first, tensor({2, 4})));
  x.set_grad({});
  backward(x, tensor({5, 6}));
  CHECK(identical(x.grad(), tensor({5, 6})));
}

TEST_CASE("a leaf used in several places gets the sum over all paths") {
  const Tensor x = leaf({3});
  const Tensor square = x * x;
  backward(square * square + square + x);
  CHECK(x.grad().item() == 4 * 27 + 2 * 3 + 1);
  CHECK_FALSE(square.grad().defined());
}

TEST_CASE("leaves that receive the same gradient do not share it") {
  const Tensor a = leaf({1});
  const Tensor b = leaf({2});
  const Tensor upstream = ones({1});
  backward(a + b, upstream);
  a.grad().write<float>()[0] = 7;
  CHECK(b.grad().item() == 1);
  CHECK(upstream.item() == 1);
}

TEST_CASE("NoGrad nests, and holds for its own thread only") {
  const Tensor x = leaf({1});
  {
    const NoGrad outer;
    { const NoGrad inner; }
    CHECK_FALSE((x * 2).requires_grad());
    std::thread([&] { CHECK((x * 2).requires_grad()); }).join();
    CHECK(fails([&] { backward(x * 2); }, {"NoGrad"}));
  }
  CHECK((x * 2).requires_grad());
}

TEST_CASE("detached, frozen and integer tensors stop the gradient") {
  const Tensor x = leaf({3});
  const Tensor frozen = leaf({2}).set_requires_grad(false);
  backward(x * detach(x * x) * frozen + cast(cast(x, DType::Int32), DType::Float32));
  CHECK(x.grad().item() == 18);
  CHECK_FALSE(frozen.grad().defined());
  detach(x).write<float>()[0] = 4;
  CHECK(x.item() == 4);
  CHECK(fails([&] { (x * 2).set_requires_grad(); }, {"detach"}));
}

TEST_CASE("a deferred value can become a leaf") {
  const Tensor x = relu(tensor({-1, 2})).set_requires_grad();
  backward(sum(fake_quantize(x, {{}, {}, ones({})})));
  CHECK(identical(x.grad(), ones({2})));
}

TEST_CASE("backward checks what it is given") {
  const Tensor x = leaf({1, 2});
  CHECK(fails([&] { backward(x * 2); }, {"[2]", "one value"}));
  CHECK(fails([&] { backward(x * 2, ones({3})); }, {"[3]", "[2]"}));
}

TEST_CASE("a second backward is refused and adds nothing") {
  const Tensor x = leaf({3});
  const Tensor square = x * x;
  backward(square);
  CHECK(fails([&] { backward(square); }, {"multiply", "already"}));
  CHECK(fails([&] { backward(square + x); }, {"multiply", "already"}));
  CHECK(x.grad().item() == 6);
}

TEST_CASE("a saved tensor that was changed in place is detected, by whatever way") {
  const std::vector<std::function<void(const Tensor&)>> changes = {
      [](const Tensor& x) { x.write<float>()[0] = 0; },
      [](const Tensor& x) {
        x.copy_from(zeros({2, 2}));
      },
      [](const Tensor& x) { detach(x).write_bytes()[0] = {}; },
      [](const Tensor& x) { transpose(x, 0, 1).write<float>()[0] = 0; },
  };
  for (const auto& change : changes) {
    const Tensor x = ones({2, 2}).set_requires_grad();
    const Tensor bias = leaf({1});
    const Tensor loss = sum(x * x + bias);
    change(x);
    CHECK(fails([&] { backward(loss); }, {"multiply", "[2, 2]", "changed in place"}));
    CHECK_FALSE(bias.grad().defined());
  }
}

TEST_CASE("an accessor that was open during the forward pass cannot spoil the gradient") {
  const Tensor x = leaf({1, 2});
  const auto writer = x.write<float>();
  const Tensor loss = sum(x * x);
  writer[0] = 5;
  backward(loss);
  CHECK(identical(x.grad(), tensor({2, 4})));
}

TEST_CASE("a tensor that backward does not need may be changed") {
  const Tensor x = leaf({1, 2});
  const Tensor loss = sum(x * 3);
  x.write<float>()[0] = 5;
  backward(loss);
  CHECK(identical(x.grad(), full({2}, 3)));
}

TEST_CASE("a Function gets its inputs, output and gradient, and its broadcasts are summed") {
  const Function scaled_exp(
      "scaled_exp", [](const Tensors& in) { return exp(in[0]) * in[1]; },
      [](const Tensors& in, const Tensor& output, const Tensor& grad) {
        return Tensors{grad * output, grad * exp(in[0])};
      });
  const Tensor x = leaf({0, 0});
  const Tensor scale = leaf({3});
  backward(scaled_exp({x, scale}), tensor({1, 10}));
  CHECK(identical(x.grad(), tensor({3, 30})));
  CHECK(scale.grad().item() == 11);
}

TEST_CASE("a Function's backward holds even when its forward returns an input or a chain") {
  const auto reversed = [](const Tensors&, const Tensor&, const Tensor& grad) {
    for (float& value : grad.write<float>()) value = -value;
    return Tensors{grad};
  };
  for (const Function& op :
       {Function(
            "same", [](const Tensors& in) { return in[0]; }, reversed),
        Function(
            "chain", [](const Tensors& in) { return relu(in[0]); }, reversed)}) {
    const Tensor x = leaf({2});
    const Tensor y = leaf({2});
    backward(fake_quantize(op(x), {{}, {}, ones({})}) + (y + op(x)));
    CHECK(x.grad().item() == -2);
    CHECK(y.grad().item() == 1);
  }
}

TEST_CASE("a faulty Function is named") {
  const auto first = [](const Tensors& in) { return in[0]; };
  const auto run = [&](const Function::Backward& gradient) {
    return [=] { backward(sum(Function("mine", first, gradient)(leaf({1, 2})))); };
  };
  const auto returning = [&](const Tensors& grads) { return run([=](auto&...) { return grads; }); };
  CHECK(fails(run(nullptr), {"mine", "no backward"}));
  CHECK(fails(returning({}), {"mine", "0 gradients for 1 inputs"}));
  CHECK(fails(returning({ones({3})}), {"mine", "[3]", "[2]"}));
  CHECK(fails(returning({ones({2}, DType::Int8)}), {"mine", "int8"}));
  const Function empty(
      "mine", [](auto&) { return Tensor(); }, nullptr);
  CHECK(fails([&] { empty(ones({1})); }, {"mine", "undefined"}));
}

TEST_CASE("two threads can each run forward and backward at once") {
  const auto gradient = [] {
    Generator random(1);
    const Tensor x = random.normal({4, 3, 8, 8});
    const Tensor w = random.normal({8, 3, 3, 3}).set_requires_grad();
    for (int i = 0; i < 20; ++i) backward(mean(max_pool2d(relu(conv2d(x, w)), 2)));
    return w.grad();
  };
  const Tensor alone = gradient();
  std::thread other([&] { CHECK(identical(gradient(), alone)); });
  CHECK(identical(gradient(), alone));
  other.join();
}

}  // namespace
}  // namespace stepgrad::testing
