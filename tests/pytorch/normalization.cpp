#include "cases.hpp"

namespace stepgrad {
namespace {

TEST_CASE("batch_norm") {
  TORCH_OP("F.batch_norm(r(2,3,2,5), None, None, r(3), r(3), True)",
           batch_norm(a, {}, {}, b, c, {true}));
  TORCH_OP("F.batch_norm(r(5,19), None, None, None, r(19), True)",
           batch_norm(a, {}, {}, {}, b, {true}));
  TORCH_OP("F.batch_norm(r(1,1,37), None, None, r(1), None, True, eps=0.5)",
           batch_norm(a, {}, {}, b, {}, {.training = true, .eps = 0.5}));
  TORCH_OP("F.batch_norm(r(2,2,2,3,2), None, None, training=True)",
           batch_norm(a, {}, {}, {}, {}, {true}));
  TORCH_OP("F.batch_norm(r(2,3,7, shift=20), None, None, training=True)",
           batch_norm(a, {}, {}, {}, {}, {true}));
  TORCH_OP("F.batch_norm(r(2,3,7), None, None, given([0., 1, -1]), r(3), True)",
           batch_norm(a, {}, {}, b, c, {true}));
  TORCH_OP("F.batch_norm(r(2,3,2,5), r(3, grad=False), u(3, grad=False), r(3), r(3))",
           batch_norm(a, b, c, d, e));
  TORCH_OP("F.batch_norm(r(1,19), r(19, grad=False), u(19, grad=False))", batch_norm(a, b, c));
}

TEST_CASE("group_norm") {
  TORCH_OP("F.group_norm(r(2,6,2,3), 2, r(6), r(6))", group_norm(a, 2, b, c));
  TORCH_OP("F.group_norm(r(2,3,7), 3, r(3), None, 0.5)", group_norm(a, 3, b, {}, 0.5));
  TORCH_OP("F.group_norm(r(1,1,5,4), 1)", group_norm(a, 1));
  TORCH_OP("F.group_norm(r(2,19), 1, r(19), r(19))", group_norm(a, 1, b, c));
}

TEST_CASE("layer_norm") {
  TORCH_OP("F.layer_norm(r(2,3,7), (7,), r(7), r(7))", layer_norm(a, {7}, b, c));
  TORCH_OP("F.layer_norm(r(2,3,2,5), (2,5), None, r(2,5), 0.5)", layer_norm(a, {2, 5}, {}, b, 0.5));
  TORCH_OP("F.layer_norm(r(37, shift=20), (37,))", layer_norm(a, {37}));
}

}  // namespace
}  // namespace stepgrad
