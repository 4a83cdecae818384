#include "cases.hpp"

namespace stepgrad {
namespace {

TEST_CASE("sum and mean") {
  TORCH_OP("r(2,3,7).sum()", sum(a));
  TORCH_OP("r().sum()", sum(a));
  TORCH_OP("r(0,3).sum(0)", sum(a, 0));
  TORCH_OP("r(2,3,7).sum(1)", sum(a, 1));
  TORCH_OP("r(2,3,7).sum(-1, True)", sum(a, -1, {.keepdim = true}));
  TORCH_OP("r(2,3,2,5).sum((3,0))", sum(a, {3, 0}));
  TORCH_OP("r(2,3,7).mean()", mean(a));
  TORCH_OP("r(2,3,7).mean(0)", mean(a, 0));
  TORCH_OP("r(1,37,1).mean(1)", mean(a, 1));
  TORCH_OP("r(2,3,2,5).mean((0,2,3), True)", mean(a, {0, 2, 3}, {.keepdim = true}));
  TORCH_OP("r(2,3,2,5).mean((-2,-1))", mean(a, {-2, -1}));
}

TEST_CASE("stddev") {
  TORCH_OP("r(2,3,7).std()", stddev(a));
  TORCH_OP("r(2,3,7).std(1)", stddev(a, 1));
  TORCH_OP("r(2,3,7).std((0,2), correction=0, keepdim=True)", stddev(a, {0, 2}, {0, true}));
  TORCH_OP("r(37, shift=30).std(correction=2)", stddev(a, {}, {.correction = 2}));
  TORCH_OP("given([[2., 2, 2], [1, 2, 4]]).std(1)", stddev(a, 1));
}

TEST_CASE("min, max and argmax") {
  TORCH_OP("r(2,3,7).amin()", min(a));
  TORCH_OP("r(2,3,7).amax()", max(a));
  TORCH_OP("r(2,3,7).amin(1, True)", min(a, 1, {.keepdim = true}));
  TORCH_OP("r(2,3,2,5).amax((0,-1))", max(a, {0, -1}));
  TORCH_OP("ties(2,3,7).amin(-1)", min(a, -1));
  TORCH_OP("ties(2,3,7).amax()", max(a));
  TORCH_OP("given([[-inf, -inf], [inf, 1], [0, nan]]).amax(1)", max(a, 1));
  TORCH_OP("given([[inf, inf], [-inf, 1], [0, nan]]).amin(1)", min(a, 1));
  TORCH_OP("r(2,3,7).argmax()", argmax(a));
  TORCH_OP("r(2,3,7).argmax(1)", argmax(a, 1));
  TORCH_OP("ties(2,3,7).argmax()", argmax(a));
  TORCH_OP("ties(2,3,7).argmax(-1, True)", argmax(a, -1, {.keepdim = true}));
  TORCH_OP("given([[-inf, -inf, -inf], [1, nan, inf]]).argmax(1)", argmax(a, 1));
}

}  // namespace
}  // namespace stepgrad
