#include "cases.hpp"

namespace stepgrad {
namespace {

TEST_CASE("activations") {
  TORCH_OP("F.relu(r(2,3,7, scale=3))", relu(a));
  TORCH_OP("F.relu(r())", relu(a));
  TORCH_OP("F.relu(r(0,3))", relu(a));
  TORCH_OP("F.relu(r(1,17,1,3))", relu(a));
  TORCH_OP("F.relu6(r(2,3,7, scale=5))", relu6(a));
  TORCH_OP("F.relu(F.relu6(r(2,3,7, scale=5)))", relu(relu6(a)));
  TORCH_OP("F.leaky_relu(r(2,3,7, scale=3))", leaky_relu(a));
  TORCH_OP("F.leaky_relu(r(2,3,7, scale=3), 1.5)", leaky_relu(a, 1.5));
  TORCH_OP("F.sigmoid(r(2,3,7, scale=3))", sigmoid(a));
  TORCH_OP("F.tanh(r(2,3,7, scale=3))", tanh(a));
  TORCH_OP("F.silu(r(2,3,7, scale=3))", swish(a));
  TORCH_OP("F.hardswish(r(2,3,7, scale=3))", hardswish(a));
  TORCH_OP("F.hardsigmoid(r(2,3,7, scale=3))", hardsigmoid(a));
  TORCH_OP("F.gelu(r(2,3,7, scale=3))", gelu(a));
  TORCH_OP("F.softplus(r(2,3,7, scale=3))", softplus(a));
  TORCH_OP("F.prelu(r(2,3,7), r(3))", prelu(a, b));
  TORCH_OP("F.prelu(r(1,3,2,5), r(1))", prelu(a, b));
  TORCH_OP("F.prelu(ties(37), r(1))", prelu(a, b));
  TORCH_OP("F.prelu(r(2,19), r(19))", prelu(a, b));
  TORCH_OP("F.dropout(r(37), 0)", dropout(a, 0));
  TORCH_OP("F.dropout(r(37), 1)", dropout(a, 1));
}

TEST_CASE("activations at their edges") {
  TORCH_OP("F.relu(edges(-inf, inf))", relu(a));
  TORCH_OP("F.relu6(edges(inf, -inf))", relu6(a));
  TORCH_OP("F.leaky_relu(edges(inf, -inf, nan), 0.2)", leaky_relu(a, 0.2F));
  TORCH_OP("F.sigmoid(edges(inf, -inf, nan))", sigmoid(a));
  TORCH_OP("F.tanh(edges(inf, -inf, nan))", tanh(a));
  TORCH_OP("F.silu(edges(inf, -inf, nan))", swish(a));
  TORCH_OP("F.hardswish(edges(inf, -inf))", hardswish(a));
  TORCH_OP("F.hardsigmoid(edges(inf, -inf, nan))", hardsigmoid(a));
  TORCH_OP("F.gelu(edges(nan))", gelu(a));
  TORCH_OP("F.softplus(edges(inf, -inf, nan))", softplus(a));
  TORCH_OP("F.relu(edges(inf, nan, grad=False))", relu(a));
  TORCH_OP("F.relu6(edges(nan, grad=False))", relu6(a));
  TORCH_OP("F.hardswish(edges(nan, grad=False))", hardswish(a));
}

TEST_CASE("softmax") {
  TORCH_OP("r(2,3,7).softmax(-1)", softmax(a));
  TORCH_OP("r(2,3,7).softmax(0)", softmax(a, 0));
  TORCH_OP("r(1,19,2,1).softmax(1)", softmax(a, 1));
  TORCH_OP("r(37, shift=500).softmax(0)", softmax(a));
  TORCH_OP("r(5,1).softmax(1)", softmax(a));
  TORCH_OP("r(0,3).softmax(1)", softmax(a));
  TORCH_OP("given([[0, -inf, 1], [-inf, -inf, -inf], [inf, 0, 1]]).softmax(1)", softmax(a));
  TORCH_OP("r(2,3,7).log_softmax(-1)", log_softmax(a));
  TORCH_OP("r(2,3,7, scale=100).log_softmax(1)", log_softmax(a, 1));
  TORCH_OP("given([0, -inf, 1]).log_softmax(0)", log_softmax(a));
}

}  // namespace
}  // namespace stepgrad
