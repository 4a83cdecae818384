// Runs the block of graphs.md.
#include <algorithm>

#include "support/checks.hpp"

using namespace stepgrad;
using namespace stepgrad::testing;

namespace {

struct Residual : nn::Layer {
  nn::Child body = child("body", nn::Linear(6, 6));
  nn::Child head = child("head", nn::Linear(6, 3));
  Tensor logits(const Tensor& x) const { return head(relu(body(x) + x)); }
  Tensor forward(const Tensor& x) override { return softmax(logits(x)); }
};

}  // namespace

TEST_CASE("graphs.md: networks as graphs") {
  manual_seed(0);
  Residual net;
  const Tensor example = randn({32, 6});
#include "graphs/networks_as_graphs.inc"
  CHECK(std::ranges::none_of(model.kernels(), &quant::KernelInfo::in_float));
  CHECK(max(abs(model(example) - net.logits(example))).item() < 0.05);
}
