#include "cases.hpp"

namespace stepgrad {
namespace {

TEST_CASE("max_pool2d") {
  TORCH_OP("F.max_pool2d(r(2,3,4,6), 2)", max_pool2d(a, 2));
  TORCH_OP("F.max_pool2d(r(1,17,2,2), 2)", max_pool2d(a, 2));
  TORCH_OP("F.max_pool2d(r(1,1,7,5), 2)", max_pool2d(a, 2));
  TORCH_OP("F.max_pool2d(r(1,2,7,6), 3, 2, 1)", max_pool2d(a, 3, {2, 1}));
  TORCH_OP("F.max_pool2d(r(1,2,7,6), (2,3), (1,2), (1,0))",
           max_pool2d(a, {2, 3}, {{1, 2}, {1, 0}}));
  TORCH_OP("F.max_pool2d(r(1,2,7,6), 3, 1, 1, (2,3))", max_pool2d(a, 3, {1, 1, {2, 3}}));
  TORCH_OP("F.max_pool2d(r(1,2,7,6), 2, ceil_mode=True)", max_pool2d(a, 2, {.ceil_mode = true}));
  TORCH_OP("F.max_pool2d(r(1,2,5,4), 2, 2, 1, 1, True)", max_pool2d(a, 2, {2, 1, 1, true}));
  TORCH_OP("F.max_pool2d(r(1,2,7,6), 2, 3, 1, 2, True)", max_pool2d(a, 2, {3, 1, 2, true}));
  TORCH_OP("F.max_pool2d(r(1,2,2,2), 3, 2, 0, 1, True)", max_pool2d(a, 3, {2, 0, 1, true}));
  TORCH_OP("F.max_pool2d(ties(2,3,4,6), 2)", max_pool2d(a, 2));
  TORCH_OP("F.max_pool2d(ties(1,2,7,6), 3, 2, 1)", max_pool2d(a, 3, {2, 1}));
  TORCH_OP("F.max_pool2d(given([[[[-inf, -inf, 1, nan], [-inf, -inf, inf, 2]]]]), 2)",
           max_pool2d(a, 2));
  TORCH_OP("F.max_pool2d(given([[[[-inf, -inf, 1, nan, 3, inf]]]]), (1,2))", max_pool2d(a, {1, 2}));
}

TEST_CASE("avg_pool2d") {
  TORCH_OP("F.avg_pool2d(r(2,3,4,6), 2)", avg_pool2d(a, 2));
  TORCH_OP("F.avg_pool2d(r(1,17,2,2), (2,1))", avg_pool2d(a, {2, 1}));
  TORCH_OP("F.avg_pool2d(r(1,1,7,5), (2,3), (3,1))", avg_pool2d(a, {2, 3}, {{3, 1}}));
  TORCH_OP("F.avg_pool2d(r(1,2,7,6), 3, 2, 1)", avg_pool2d(a, 3, {2, 1}));
  TORCH_OP("F.avg_pool2d(r(1,2,7,6), 3, 2, 1, False, False)",
           avg_pool2d(a, 3, {2, 1, false, false}));
  TORCH_OP("F.avg_pool2d(r(1,2,7,6), 3, 2, 1, True)", avg_pool2d(a, 3, {2, 1, true}));
  TORCH_OP("F.avg_pool2d(r(1,2,7,6), 3, 2, 1, True, False)", avg_pool2d(a, 3, {2, 1, true, false}));
  TORCH_OP("F.avg_pool2d(r(1,2,5,4), 2, 2, 1, True)", avg_pool2d(a, 2, {2, 1, true}));
}

TEST_CASE("adaptive pooling") {
  TORCH_OP("F.adaptive_avg_pool2d(r(2,3,5,4), 1)", adaptive_avg_pool2d(a, 1));
  TORCH_OP("F.adaptive_avg_pool2d(r(1,2,7,6), (3,4))", adaptive_avg_pool2d(a, {3, 4}));
  TORCH_OP("F.adaptive_avg_pool2d(r(1,1,2,3), (5,4))", adaptive_avg_pool2d(a, {5, 4}));
  TORCH_OP("F.adaptive_max_pool2d(r(1,17,2,2), 1)", adaptive_max_pool2d(a, 1));
  TORCH_OP("F.adaptive_max_pool2d(ties(1,2,7,6), (3,4))", adaptive_max_pool2d(a, {3, 4}));
  TORCH_OP("F.adaptive_max_pool2d(r(1,1,2,3), (5,4))", adaptive_max_pool2d(a, {5, 4}));
}

TEST_CASE("1-D pooling") {
  TORCH_OP("F.max_pool1d(r(2,3,7), 2)", max_pool1d(a, 2));
  TORCH_OP("F.max_pool1d(ties(2,3,7), 3, 2, 1, 2, True)", max_pool1d(a, 3, {2, 1, 2, true}));
  TORCH_OP("F.avg_pool1d(r(2,3,7), 3)", avg_pool1d(a, 3));
  TORCH_OP("F.avg_pool1d(r(2,3,7), 4, 2, 1, True)", avg_pool1d(a, 4, {2, 1, true}));
  TORCH_OP("F.avg_pool1d(r(2,3,7), 4, 2, 1, True, False)", avg_pool1d(a, 4, {2, 1, true, false}));
  TORCH_OP("F.adaptive_max_pool1d(r(2,3,7), 3)", adaptive_max_pool1d(a, 3));
  TORCH_OP("F.adaptive_avg_pool1d(r(2,3,7), 4)", adaptive_avg_pool1d(a, 4));
}

}  // namespace
}  // namespace stepgrad
