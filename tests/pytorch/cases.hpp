// Each case sets a PyTorch expression beside its stepgrad twin. make_fixture.py evaluates the
// former and explains its vocabulary; the inputs that it draws are a, b, c, d and e in the latter.
// Every case runs on row-major inputs, and again with their memory in other orders.
#pragma once

#include "support/checks.hpp"

namespace stepgrad::testing {

// Plain function pointers, since hundreds of std::functions would take long to compile.
using Input = const Tensor&;
using OpCase = Tensor (*)(Input, Input, Input, Input, Input);
using LayerCase = nn::AnyLayer (*)();
using OptimizerCase = std::unique_ptr<optim::Optimizer> (*)(Input, Input);
using ScheduleCase = optim::Schedule (*)(optim::Optimizer&);

Verdict op_matches(const char* torch, OpCase compute);
Verdict layer_matches(const char* torch, LayerCase make);
Verdict optimizer_matches(const char* torch, OptimizerCase make);
Verdict schedule_matches(const char* torch, ScheduleCase make);

}  // namespace stepgrad::testing

/// The value, and the inputs' gradients under a random upstream gradient.
#define TORCH_OP(torch, ...)                                                          \
  CHECK(testing::op_matches(                                                          \
      torch, [](testing::Input a, [[maybe_unused]] testing::Input b,                  \
                [[maybe_unused]] testing::Input c, [[maybe_unused]] testing::Input d, \
                [[maybe_unused]] testing::Input e) { return __VA_ARGS__; }))

/// The same from PyTorch's state dict, with the parameters' gradients, the buffers after a
/// training pass, and then the value in evaluation.
#define TORCH_LAYER(torch, ...) \
  CHECK(testing::layer_matches(torch, []() -> nn::AnyLayer { return __VA_ARGS__; }))

/// The parameters a and b after several steps.
#define TORCH_OPTIMIZER(torch, ...)                                                        \
  CHECK(testing::optimizer_matches(                                                        \
      torch, [](testing::Input a, testing::Input b) -> std::unique_ptr<optim::Optimizer> { \
        return std::make_unique<decltype(__VA_ARGS__)>(__VA_ARGS__);                       \
      }))

/// The rate and momentum at each step of both groups of `sgd`.
#define TORCH_SCHEDULE(torch, ...) \
  CHECK(testing::schedule_matches(torch, [](optim::Optimizer& sgd) { return __VA_ARGS__; }))
